//! Cooperative cancellation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::diagnostic::{Diagnostic, Result};

/// How often a waiting thread checks whether it has been cancelled.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A flag that all its clones share. Setting it stops the running statement of each session that
/// was leased under it. The thread that waits for a statement sends the cancel request itself, so a
/// request is neither lost before its statement starts nor delivered to a later one.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() {
            Err(Diagnostic::cancelled())
        } else {
            Ok(())
        }
    }

    /// Waits, unless cancelled meanwhile.
    pub fn sleep(&self, span: Duration) -> Result<()> {
        let started = Instant::now();
        while let Some(left) = span.checked_sub(started.elapsed()) {
            self.check()?;
            std::thread::sleep(left.min(POLL_INTERVAL));
        }
        self.check()
    }

    /// Completes once the flag is set.
    pub(crate) async fn cancelled(&self) {
        while !self.is_cancelled() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
