//! What the replies so far show about the network link: how much to upload at once, how long a silence is
//! normal, and whether compression pays.
//!
//! An upload's progress cannot be watched, because the kernel, a proxy or an SSH tunnel takes in megabytes at once.
//! So the bytes in flight are limited instead, and a request is given the time that those bytes may need.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::sync::lock;

/// A smaller body never waits for room: a full set of such requests is little even for a narrow link.
const SMALL_BODY: usize = 4 << 10;
/// At 256 kbit/s this much still arrives within the 34 seconds that the server gives a write.
const FIRST_WINDOW: usize = 768 << 10;
const SMALLEST_WINDOW: usize = 128 << 10;
const LARGEST_WINDOW: usize = 64 << 20;
/// An upload that is answered sooner widens the window.
const QUICK_UPLOAD: Duration = Duration::from_secs(3);
/// An upload that is answered later narrows the window.
const SLOW_UPLOAD: Duration = Duration::from_secs(10);
/// The narrowest link that uploads are given time for: 128 kbit/s.
const SLOWEST_BYTES_PER_SECOND: f64 = 16_000.0;
/// The server ends any request after a minute, so a longer wait gains nothing.
pub(super) const SERVER_TIMEOUT: Duration = Duration::from_secs(60);
/// A body that takes longer to arrive shows that the link is narrow.
const SLOW_DOWNLOAD: Duration = Duration::from_secs(1);
/// A server on loopback that never answers sooner is behind a tunnel.
const LOCAL_REPLY: Duration = Duration::from_millis(25);

pub(super) struct Link {
    state: Mutex<LinkState>,
    room: Notify,
    /// Uploads wait for room in the order of their arrival.
    queue: tokio::sync::Mutex<()>,
}

struct LinkState {
    /// Another upload may start while fewer bytes than this are in flight.
    window: usize,
    in_flight: usize,
    quickest_reply: Option<Duration>,
    /// When a slow download last made progress.
    last_trickle: Option<Instant>,
}

/// A request body in flight. Dropping it makes room for the next.
pub(super) struct Upload<'a> {
    link: &'a Link,
    bytes: usize,
    started: Instant,
    /// How long this body, and those that share the link with it, may take to arrive.
    pub allowance: Duration,
}

impl Link {
    pub(super) fn new() -> Self {
        let state = LinkState { window: FIRST_WINDOW, in_flight: 0, quickest_reply: None, last_trickle: None };
        Self { state: Mutex::new(state), room: Notify::new(), queue: tokio::sync::Mutex::new(()) }
    }

    /// Waits until the link has room for a body of this size.
    pub(super) async fn admit(&self, bytes: usize) -> Upload<'_> {
        if bytes > SMALL_BODY {
            let _turn = self.queue.lock().await;
            while self.is_full() {
                self.room.notified().await;
            }
            return self.start(bytes);
        }
        self.start(0)
    }

    fn is_full(&self) -> bool {
        let state = lock(&self.state);
        state.in_flight >= state.window
    }

    fn start(&self, bytes: usize) -> Upload<'_> {
        let mut state = lock(&self.state);
        state.in_flight += bytes;
        // Uploads that start later share the link too, and may fill the window.
        let sharing = if bytes == 0 { state.in_flight } else { state.in_flight.max(state.window.min(FIRST_WINDOW)) };
        let allowance = Duration::from_secs_f64(sharing as f64 / SLOWEST_BYTES_PER_SECOND).min(SERVER_TIMEOUT);
        Upload { link: self, bytes, started: Instant::now(), allowance }
    }

    /// Notes that more of a reply's body has come, `elapsed` after its head.
    pub(super) fn note_download(&self, elapsed: Duration) {
        if elapsed >= SLOW_DOWNLOAD {
            lock(&self.state).last_trickle = Some(Instant::now());
        }
    }

    /// Whether slow downloads have kept the link busy of late. They can starve another request.
    pub(super) fn was_busy_within(&self, period: Duration) -> bool {
        lock(&self.state).last_trickle.is_some_and(|at| at.elapsed() < period)
    }

    /// Whether the link has shown itself to be long or narrow.
    pub(super) fn seems_remote(&self) -> bool {
        let state = lock(&self.state);
        state.last_trickle.is_some() || state.quickest_reply.is_some_and(|time| time >= LOCAL_REPLY)
    }
}

impl Upload<'_> {
    /// Notes that the reply has begun, so the body has arrived.
    pub(super) fn answered(self) {
        let elapsed = self.started.elapsed();
        let mut state = lock(&self.link.state);
        state.quickest_reply = Some(state.quickest_reply.map_or(elapsed, |quickest| quickest.min(elapsed)));
        if elapsed < QUICK_UPLOAD {
            state.window = (state.window + 2 * self.bytes).min(LARGEST_WINDOW);
        }
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.link.state);
        state.in_flight -= self.bytes;
        if self.started.elapsed() > SLOW_UPLOAD {
            state.window = state.window.saturating_sub(self.bytes).max(SMALLEST_WINDOW);
        }
        self.link.room.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::sleep;

    use super::*;

    /// Sends 48 bodies at once over a link that carries one at a time. Returns the longest and the total time.
    async fn upload(bytes: usize, bytes_per_second: f64) -> (Duration, Duration) {
        let (link, wire, started) = (Link::new(), tokio::sync::Mutex::new(()), Instant::now());
        let uploads = (0..48).map(|_| async {
            let upload = link.admit(bytes).await;
            let turn = wire.lock().await;
            sleep(Duration::from_secs_f64(bytes as f64 / bytes_per_second)).await;
            drop(turn);
            sleep(Duration::from_millis(100)).await;
            let elapsed = upload.started.elapsed();
            assert!(elapsed < upload.allowance, "{elapsed:?} would pass for silence");
            upload.answered();
            elapsed
        });
        (join_all(uploads).await.into_iter().max().unwrap(), started.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn uploads_fill_a_narrow_link_and_each_meets_the_servers_time_limit() {
        for (bytes, rate) in [
            (300_000, 125_000.0),
            (300_000, 32_000.0),
            (1_000_000, 125_000.0),
            (20_000, 32_000.0),
            (300_000, 1_250_000.0),
        ] {
            let (longest, total) = upload(bytes, rate).await;
            assert!(longest < Duration::from_secs(34), "{bytes} at {rate}: {longest:?}");
            assert!(total.as_secs_f64() < 1.2 * 48.0 * bytes as f64 / rate, "{bytes} at {rate}: {total:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn one_quick_reply_shows_that_the_server_is_local() {
        let link = Link::new();
        let slow = link.admit(0).await;
        sleep(Duration::from_millis(60)).await;
        slow.answered();
        assert!(link.seems_remote());
        link.admit(0).await.answered();
        assert!(!link.seems_remote());
    }
}
