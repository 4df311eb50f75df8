//! A program in a real pseudo-terminal, and the screen that it draws. Waiting is for the screen, never for a time.

use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

const PATIENCE: Duration = Duration::from_secs(90);

pub struct Pty {
    pub child: Box<dyn Child + Send + Sync>,
    pub master: Box<dyn MasterPty + Send>,
    pub parser: vt100::Parser,
    pub output: Receiver<Vec<u8>>,
    keys: Box<dyn Write + Send>,
}

pub fn size(columns: u16, rows: u16) -> (PtySize, NonZeroU16, NonZeroU16) {
    (
        PtySize {
            rows,
            cols: columns,
            ..PtySize::default()
        },
        rows.try_into().unwrap(),
        columns.try_into().unwrap(),
    )
}

impl Pty {
    pub fn start(mut command: CommandBuilder, columns: u16, rows: u16) -> Self {
        let (size, rows, columns) = size(columns, rows);
        let pair = native_pty_system().openpty(size).unwrap();
        command.env("TERM", "xterm-256color");
        let (mut reader, (sender, output)) =
            (pair.master.try_clone_reader().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                let _ = sender.send(buffer[..length].to_vec());
            }
        });
        let (child, keys) = (
            pair.slave.spawn_command(command).unwrap(),
            pair.master.take_writer().unwrap(),
        );
        Self {
            child,
            master: pair.master,
            parser: vt100::Parser::new(rows, columns, 0),
            output,
            keys,
        }
    }

    pub fn send(&mut self, bytes: &str) -> &mut Self {
        self.keys.write_all(bytes.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, holds: impl Fn(&vt100::Screen) -> bool) -> &mut Self {
        let deadline = Instant::now() + PATIENCE;
        while !holds(self.parser.screen()) {
            match self
                .output
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
            {
                Ok(bytes) => self.parser.process(&bytes),
                Err(why) => panic!(
                    "{why}, waiting for `{what}` on:\n{}",
                    self.parser.screen().contents()
                ),
            }
        }
        self
    }

    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        self.until(text, |screen| screen.contents().contains(text))
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
