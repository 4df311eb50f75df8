//! Counts drawn in block characters.

/// A cell filled from below, by eighths.
pub const RISING: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];
const WIDENING: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

/// Scales `value` so that `max` becomes `steps`. Any value above zero gets at least one step.
pub fn scaled(value: u64, max: u64, steps: usize) -> usize {
    (u128::from(value) * steps as u128)
        .div_ceil(u128::from(max.max(1)))
        .min(steps as u128) as usize
}

/// A bar of up to `width` cells.
pub fn bar(value: u64, max: u64, width: usize) -> String {
    let eighths = scaled(value, max, width * 8);
    "█".repeat(eighths / 8) + WIDENING[eighths % 8]
}
