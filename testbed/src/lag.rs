//! A TCP relay that is as slow as a long link, and no narrower.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::{Instant, sleep, sleep_until};

use crate::http::Server;

pub struct Lag {
    pub port: u16,
    round_trip: Arc<Mutex<Duration>>,
    _server: Server,
}

impl Lag {
    /// Listens on `host`, a loopback address, and relays to `target` on 127.0.0.1.
    pub fn start(host: &str, target: u16, round_trip: Duration) -> Self {
        let round_trip = Arc::new(Mutex::new(round_trip));
        let shared = round_trip.clone();
        let server = Server::tcp((host, 0), move |near| {
            let round_trip = shared.clone();
            async move {
                // TCP's own handshake takes a round trip too.
                let handshake = *round_trip.lock().unwrap();
                sleep(handshake).await;
                let Ok(far) = TcpStream::connect(("127.0.0.1", target)).await else { return };
                let _ = far.set_nodelay(true);
                let ((near_in, near_out), (far_in, far_out)) = (near.into_split(), far.into_split());
                tokio::join!(pump(near_in, far_out, &round_trip), pump(far_in, near_out, &round_trip));
            }
        });
        Self { port: server.port, round_trip, _server: server }
    }

    pub fn set(&self, round_trip: Duration) {
        *self.round_trip.lock().unwrap() = round_trip;
    }
}

async fn pump(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, round_trip: &Mutex<Duration>) {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let _ = sender.send((Instant::now() + *round_trip.lock().unwrap() / 2, buffer[..length].to_vec()));
        }
    };
    let write = async move {
        while let Some((due, bytes)) = receiver.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            if to.write_all(&bytes).await.is_err() {
                return;
            }
        }
    };
    tokio::join!(read, write);
}
