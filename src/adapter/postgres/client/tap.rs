//! Wraps the socket to read three things that the server sends and tokio-postgres does not expose:
//! the field types of a text result, the transaction status, and the cancel key.
//!
//! Asking for the types instead would cost a round trip and leave prepared statements on the
//! session.

use std::cell::Cell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_postgres::tls::{ChannelBinding, TlsStream};

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transaction {
    #[default]
    None,
    Open,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldType {
    pub oid: u32,
    pub modifier: i32,
    /// The table and column that the field is read from, or zeros.
    pub origin: (u32, i16),
}

/// What the server sent for one request, up to its ReadyForQuery message.
#[derive(Debug, Default, PartialEq)]
pub struct Metadata {
    /// For each statement that gave rows.
    pub types: Vec<Vec<FieldType>>,
    pub transaction: Transaction,
    /// Sent at start-up only.
    pub cancel_key: Vec<u8>,
}

pub struct Tap {
    socket: Box<dyn Socket>,
    binding: Cell<Option<ChannelBinding>>,
    parser: MessageParser,
}

impl Tap {
    pub fn new(
        socket: Box<dyn Socket>,
        binding: Option<ChannelBinding>,
    ) -> (Self, UnboundedReceiver<Metadata>) {
        let (parser, answers) = MessageParser::new();
        (
            Self {
                socket,
                binding: Cell::new(binding),
                parser,
            },
            answers,
        )
    }
}

/// The size of a message header: a tag byte, then a length that includes itself.
const HEADER: usize = 5;

struct MessageParser {
    /// The bytes of the current message so far. Of a message that is not needed, only the header is
    /// kept.
    message: Vec<u8>,
    body_left: usize,
    metadata: Metadata,
    answers: UnboundedSender<Metadata>,
}

impl MessageParser {
    fn new() -> (Self, UnboundedReceiver<Metadata>) {
        let (answers, receiver) = unbounded_channel();
        (
            Self {
                message: Vec::new(),
                body_left: 0,
                metadata: Metadata::default(),
                answers,
            },
            receiver,
        )
    }

    fn feed(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let in_header = self.message.len() < HEADER;
            let wanted = if in_header {
                HEADER - self.message.len()
            } else {
                self.body_left
            };
            let (taken, rest) = bytes.split_at(wanted.min(bytes.len()));
            bytes = rest;
            if in_header || matches!(self.message.first(), Some(b'T' | b'Z' | b'K')) {
                self.message.extend(taken);
            }
            let Some((&[tag, length @ ..], body)) = self.message.split_first_chunk::<HEADER>()
            else {
                continue;
            };
            self.body_left = if in_header {
                (u32::from_be_bytes(length) as usize).saturating_sub(length.len())
            } else {
                self.body_left - taken.len()
            };
            if self.body_left > 0 {
                continue;
            }
            match tag {
                b'T' => self.metadata.types.push(field_types(body)),
                b'K' => self.metadata.cancel_key = body.to_vec(),
                b'Z' => {
                    self.metadata.transaction = match body {
                        b"T" => Transaction::Open,
                        b"E" => Transaction::Failed,
                        _ => Transaction::None,
                    };
                    // Nobody listens once the connection is being closed.
                    self.answers.send(std::mem::take(&mut self.metadata)).ok();
                }
                _ => {}
            }
            self.message.clear();
        }
    }
}

/// A row description is a count, then for each field a name and 18 bytes of numbers.
fn field_types(description: &[u8]) -> Vec<FieldType> {
    let mut rest = description.get(2..).unwrap_or_default();
    std::iter::from_fn(|| {
        let name_end = rest.iter().position(|&byte| byte == 0)?;
        let (numbers, after) = rest[name_end + 1..].split_first_chunk::<18>()?;
        rest = after;
        let word = |at: usize| {
            [
                numbers[at],
                numbers[at + 1],
                numbers[at + 2],
                numbers[at + 3],
            ]
        };
        Some(FieldType {
            origin: (
                u32::from_be_bytes(word(0)),
                i16::from_be_bytes([numbers[4], numbers[5]]),
            ),
            oid: u32::from_be_bytes(word(6)),
            modifier: i32::from_be_bytes(word(12)),
        })
    })
    .collect()
}

impl AsyncRead for Tap {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        self.parser.feed(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tap {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl TlsStream for Tap {
    fn channel_binding(&self) -> ChannelBinding {
        self.binding.take().unwrap_or_else(ChannelBinding::none)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(tag: u8, body: &[u8]) -> Vec<u8> {
        [&[tag], &(body.len() as u32 + 4).to_be_bytes()[..], body].concat()
    }

    #[test]
    fn an_answer_is_heard_however_the_network_cuts_it() {
        let field = b"\0\x01id\0\0\0\0\x07\0\x02\0\0\x04\x13\xff\xff\0\0\0\x18\0\0";
        let row_that_looks_like_an_end = message(b'D', &message(b'Z', b"I"));
        let stream = [
            message(b'1', b""),
            message(b'T', field),
            row_that_looks_like_an_end,
            message(b'Z', b"T"),
        ]
        .concat();
        for size in 1..=stream.len() {
            let (mut parser, mut answers) = MessageParser::new();
            for chunk in stream.chunks(size) {
                parser.feed(chunk);
            }
            let metadata = answers.try_recv().unwrap();
            assert_eq!(
                metadata.types,
                [[FieldType {
                    oid: 1043,
                    modifier: 24,
                    origin: (7, 2)
                }]]
            );
            assert_eq!(metadata.transaction, Transaction::Open);
            assert!(answers.is_empty());
        }
    }
}
