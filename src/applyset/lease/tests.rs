use std::sync::Mutex;

use super::*;
use crate::kinds::{CONFIG_MAP, SECRET};
use crate::run::Deadlines;

#[derive(Default)]
struct Server {
    record: ParentRecord,
    loses_next_reply: bool,
    write_takes: Duration,
}

#[derive(Clone)]
struct Mock {
    run: Run,
    id: ObjectId,
    server: Arc<Mutex<Server>>,
}

impl Mock {
    fn new() -> Self {
        let id = ObjectId::new(CONFIG_MAP, Some("default"), "set");
        Self { run: Run::new(Deadlines::default(), |_| ()), id, server: Arc::default() }
    }

    fn record(&self) -> ParentRecord {
        self.server.lock().unwrap().record.clone()
    }

    /// Writes as someone else.
    fn edit(&self, change: impl FnOnce(&mut ParentRecord)) {
        let record = &mut self.server.lock().unwrap().record;
        change(record);
        record.version.push('+');
    }

    async fn acquire(&self) -> Lease<Self> {
        Lease::acquire(self.clone(), None, &scope()).await.unwrap()
    }
}

impl Store for Mock {
    fn run(&self) -> &Run {
        &self.run
    }

    fn id(&self) -> &ObjectId {
        &self.id
    }

    fn blame(&self, failure: Failure) -> Error {
        failure.into_error()
    }

    async fn read_or_create(&self) -> Result<ParentRecord, Error> {
        Ok(self.record())
    }

    async fn fetch(&self) -> Result<Option<ParentRecord>, Failure> {
        Ok(Some(self.record()))
    }

    async fn write(&self, version: &str, scope: &SetScope, holder: Option<&str>) -> Result<ParentRecord, Failure> {
        let delay = self.server.lock().unwrap().write_takes;
        sleep(delay).await;
        if self.record().version != version {
            return Err(Failure::new(Reason::Outdated, "outdated"));
        }
        self.edit(|record| (record.scope, record.holder) = (scope.clone(), holder.map(str::to_owned)));
        let is_lost = std::mem::take(&mut self.server.lock().unwrap().loses_next_reply);
        if is_lost { Err(Failure::new(Reason::Transient, "reset")) } else { Ok(self.record()) }
    }
}

fn scope() -> SetScope {
    let mut scope = SetScope::default();
    scope.extend([&ObjectId::new(SECRET, Some("shop"), "s")]);
    scope
}

#[tokio::test(start_paused = true)]
async fn the_scope_is_recorded_on_acquiring_and_shrinks_on_releasing() {
    let store = Mock::new();
    let lease = store.acquire().await;
    assert!(store.record().holder.is_some() && store.record().scope == scope() && !lease.was_contended);
    lease.release(Some(&SetScope::default())).await.unwrap();
    assert!(store.record().holder.is_none() && store.record().scope == SetScope::default());
}

#[tokio::test(start_paused = true)]
async fn a_live_holder_keeps_a_second_run_out_until_it_releases() {
    let store = Mock::new();
    let first = store.acquire().await;
    let mut second = std::pin::pin!(store.acquire());
    assert!(timeout(EXPIRY * 5, &mut second).await.is_err());
    first.release(None).await.unwrap();
    assert!(timeout(EXPIRY / 2, second).await.unwrap().was_contended);
}

#[tokio::test(start_paused = true)]
async fn a_killed_holder_is_replaced_after_the_expiry_and_no_sooner() {
    let store = Mock::new();
    drop(store.acquire().await);
    let started = Instant::now();
    assert!(!store.acquire().await.was_contended);
    assert!((EXPIRY..EXPIRY * 2).contains(&started.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_was_replaced_can_neither_delete_nor_shrink() {
    let store = Mock::new();
    let lease = store.acquire().await;
    store.edit(|record| record.holder = Some("another 1".to_owned()));
    sleep(FRESH_FOR).await;
    assert_eq!(lease.confirm().await.unwrap_err().reason, Reason::Conflict);
    assert_eq!(lease.release(Some(&SetScope::default())).await.unwrap_err().reason, Reason::Conflict);
    assert_eq!(store.record().scope, scope());
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_or_an_unrelated_edit_does_not_lose_the_lease() {
    let store = Mock::new();
    store.server.lock().unwrap().loses_next_reply = true;
    let lease = store.acquire().await;
    store.edit(|_| ());
    sleep(EXPIRY).await;
    assert!(lease.confirm().await.is_ok() && !lease.was_contended);
}

#[tokio::test(start_paused = true)]
async fn nothing_may_be_deleted_while_renewals_are_too_slow() {
    let store = Mock::new();
    store.server.lock().unwrap().write_takes = FRESH_FOR * 2;
    assert_eq!(store.acquire().await.confirm().await.unwrap_err().reason, Reason::Rejected);
}
