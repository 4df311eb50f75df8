//! A loopback proxy in front of Postgres that counts requests and round trips, adds latency, and cuts connections.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::postgres::SERVER;

/// When a cut falls, relative to the request that it is set for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// The server never gets it.
    Before,
    /// The server runs it, and the client never hears.
    After,
}

#[derive(Default)]
struct State {
    requests: Vec<String>,
    round_trips: usize,
    latency: Duration,
    cut: Option<(usize, Cut)>,
    is_stopped: bool,
}

pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            state: Arc::default(),
        };
        let state = proxy.state.clone();
        thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| !state.lock().is_stopped)
            {
                let state = state.clone();
                thread::spawn(move || relay(&client, &state));
            }
        });
        proxy
    }

    /// The SQL of each request since the last `reset`, on all connections. A request may hold several statements.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().requests.clone()
    }

    /// How often a client sent SQL after hearing from the server, since the last `reset`.
    pub fn round_trips(&self) -> usize {
        self.state.lock().round_trips
    }

    /// Forgets the counts, the latency and the cut.
    pub fn reset(&self) {
        *self.state.lock() = State::default();
    }

    /// Added to each round trip.
    pub fn delay(&self, latency: Duration) {
        self.state.lock().latency = latency;
    }

    /// Cuts the connection that carries the request with this index in `requests`.
    pub fn cut(&self, request: usize, when: Cut) {
        self.state.lock().cut = Some((request, when));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.lock().is_stopped = true;
        TcpStream::connect(("127.0.0.1", self.port)).ok();
    }
}

/// `header` is 4 bytes at start-up, and then 5, with a tag. It ends with the length.
fn read_message(from: &mut impl Read, header: usize) -> io::Result<Vec<u8>> {
    let mut message = vec![0; header];
    from.read_exact(&mut message)?;
    let length = u32::from_be_bytes(message[header - 4..].try_into().unwrap()) as usize;
    message.resize(header + length - 4, 0);
    from.read_exact(&mut message[header..])?;
    Ok(message)
}

fn relay(mut client: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut server = &TcpStream::connect(("127.0.0.1", SERVER.port))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let mut first = read_message(&mut client, 4)?;
    // Only a request for TLS is this short.
    if first.len() == 8 {
        client.write_all(b"N")?;
        first = read_message(&mut client, 4)?;
    }
    server.write_all(&first)?;

    let (has_heard, is_deaf) = (AtomicBool::new(false), AtomicBool::new(false));
    let hang_up = || [client, server].map(|end| end.shutdown(Shutdown::Both).ok());
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut from, mut to, mut buffer) = (server, client, [0; 8192]);
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                has_heard.store(true, SeqCst);
                if is_deaf.load(SeqCst) || to.write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
            hang_up();
        });
        let outcome = forward_requests(client, server, state, &has_heard, &is_deaf);
        if !is_deaf.load(SeqCst) {
            hang_up();
        }
        outcome
    })
}

fn forward_requests(
    client: &TcpStream,
    mut server: &TcpStream,
    state: &Mutex<State>,
    has_heard: &AtomicBool,
    is_deaf: &AtomicBool,
) -> io::Result<()> {
    let mut client = io::BufReader::with_capacity(1 << 20, client);
    loop {
        // What came in one piece was sent without waiting for an answer.
        let is_new_flight = client.buffer().is_empty();
        let message = read_message(&mut client, 5)?;
        // A simple query, or the parsing of an extended one.
        if let [b'Q' | b'P', _, _, _, _, body @ ..] = &message[..] {
            let is_round_trip = is_new_flight && has_heard.swap(false, SeqCst);
            let (cut, latency) = {
                let mut state = state.lock();
                let index = state.requests.len();
                state
                    .requests
                    .push(String::from_utf8_lossy(body).trim_matches('\0').to_owned());
                state.round_trips += usize::from(is_round_trip);
                (
                    state
                        .cut
                        .filter(|(at, _)| *at == index)
                        .map(|(_, when)| when),
                    state.latency,
                )
            };
            if is_round_trip {
                thread::sleep(latency);
            }
            match cut {
                Some(Cut::Before) => return Ok(()),
                Some(Cut::After) => is_deaf.store(true, SeqCst),
                None => {}
            }
        }
        server.write_all(&message)?;
        if is_deaf.load(SeqCst) && matches!(message[0], b'Q' | b'S') {
            return Ok(());
        }
    }
}
