//! Puts the terminal in raw mode, and restores it on exit, on a panic, and while an editor or the
//! shell runs.

use std::io::{self, BufWriter, Stdout};
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::clipboard::CopyToClipboard;
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::style::Print;
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute};
use ratatui::backend::CrosstermBackend;

use crate::tui::state::App;
use crate::tui::view;

/// Buttons and the wheel only. crossterm's own command also reports every move, which would wake an
/// idle UI.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1000l";

static IS_RAW: AtomicBool = AtomicBool::new(false);

pub struct Terminal {
    screen: ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    has_mouse: bool,
}

impl Terminal {
    pub fn take(has_mouse: bool) -> io::Result<Self> {
        let report = std::panic::take_hook();
        let main = std::thread::current().id();
        std::panic::set_hook(Box::new(move |panic| {
            // A job's panic becomes that job's error, and the UI goes on.
            if std::thread::current().id() == main {
                restore();
            }
            if !IS_RAW.load(Ordering::SeqCst) {
                report(panic);
            }
        }));
        // The theme obeys NO_COLOR. crossterm's way of obeying it resets bold and reversed text
        // too.
        crossterm::style::force_color_output(true);
        let output = BufWriter::with_capacity(1 << 16, io::stdout());
        let mut terminal = Self {
            screen: ratatui::Terminal::new(CrosstermBackend::new(output))?,
            has_mouse,
        };
        terminal.enter()?;
        Ok(terminal)
    }

    fn enter(&mut self) -> io::Result<()> {
        IS_RAW.store(true, Ordering::SeqCst);
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen, EnableBracketedPaste)?;
        self.set_mouse(self.has_mouse)
    }

    pub fn draw(&mut self, app: &mut App) -> io::Result<()> {
        self.screen
            .draw(|frame| view::draw(app, frame.buffer_mut()))
            .map(drop)
    }

    /// Sets the terminal up again and forces a full redraw. Unlike ratatui's `clear`, this does not
    /// query the terminal.
    pub fn reinitialize(&mut self) -> io::Result<()> {
        terminal::disable_raw_mode()?;
        self.enter()?;
        let size = self.screen.size()?;
        self.screen.resize(size.into())
    }

    pub fn set_mouse(&mut self, is_on: bool) -> io::Result<()> {
        self.has_mouse = is_on;
        execute!(
            io::stdout(),
            Print(if is_on { MOUSE_ON } else { MOUSE_OFF })
        )
    }

    pub fn copy(&mut self, text: &str) -> io::Result<()> {
        execute!(io::stdout(), CopyToClipboard::to_clipboard_from(text))
    }

    pub fn release_for<T>(&mut self, borrower: impl FnOnce() -> T) -> io::Result<T> {
        restore();
        let result = borrower();
        self.reinitialize()?;
        Ok(result)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

/// Restores the terminal. Errors are ignored: they mean that it has hung up.
fn restore() {
    if IS_RAW.swap(false, Ordering::SeqCst) {
        let _ = execute!(
            io::stdout(),
            Print(MOUSE_OFF),
            DisableBracketedPaste,
            LeaveAlternateScreen,
            cursor::Show
        );
        let _ = terminal::disable_raw_mode();
    }
}
