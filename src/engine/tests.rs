use std::hash::{Hash, Hasher};
use std::sync::mpsc::{self, Receiver, Sender};

use super::*;
use crate::compute::control::Control;
use crate::error::Error;

fn engine() -> (Engine<u32>, Receiver<Event<u32>>) {
    let (sender, events) = mpsc::channel();
    (Engine::new(move |event| _ = sender.send(event)).unwrap(), events)
}

fn finished(events: &Receiver<Event<u32>>) -> (JobState, Result<u32>) {
    match events.recv().unwrap() {
        Event::Finished(ticket, outcome) => (ticket.state(), outcome),
        Event::Answered => panic!("no preview was asked for"),
    }
}

fn until_cancelled(control: &Control) -> Result<u32> {
    loop {
        control.check()?;
        std::thread::yield_now();
    }
}

#[test]
fn a_panic_fails_its_job_and_the_next_one_runs() {
    let (engine, events) = engine();
    engine.jobs.submit(Job::queued("bad", |_| rayon::join(|| Ok(1), || panic!("boom")).0));
    engine.jobs.submit(Job::queued("good", |_| Ok(7)));
    assert!(matches!(finished(&events).0, JobState::Failed(cause) if cause.contains("boom")));
    assert_eq!(finished(&events), (JobState::Done, Ok(7)));
}

#[test]
fn running_and_waiting_jobs_can_be_cancelled() {
    let (engine, events) = engine();
    let jobs = [Job::queued("running", until_cancelled), Job::queued("waiting", |_| Ok(1))];
    let tickets = jobs.each_ref().map(Job::ticket);
    for job in jobs {
        engine.jobs.submit(job);
    }
    for ticket in tickets.iter().rev() {
        ticket.cancel();
    }
    for _ in tickets {
        assert_eq!(finished(&events), (JobState::Cancelled, Err(Error::Cancelled)));
    }
}

/// Answers with its number, except for 0, which reports when it starts and when it is cancelled.
struct Echo(u32, Sender<()>);

impl Hash for Echo {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl Query for Echo {
    type Answer = u32;

    fn answer(&self, control: &Control) -> Result<u32> {
        if self.0 > 0 {
            return Ok(self.0);
        }
        _ = self.1.send(());
        until_cancelled(control).inspect_err(|_| _ = self.1.send(()))
    }
}

#[test]
fn a_preview_that_is_no_longer_wanted_is_cancelled_and_never_answers() {
    let (engine, events) = engine();
    let (cancelled, heard) = mpsc::channel();
    let ask = |number| {
        let mut wants = Vec::new();
        let answer = engine.previews.ask(Echo(number, cancelled.clone()), &mut wants);
        engine.previews.pursue(wants);
        answer
    };
    assert!(matches!(ask(0), Answer::Pending(_)));
    heard.recv().unwrap();
    assert!(matches!(ask(5), Answer::Pending(_)));
    heard.recv().unwrap();
    events.recv().unwrap();
    assert!(matches!(ask(5), Answer::Ready(number) if *number == 5));
    assert!(matches!(engine.previews.ask(Echo(0, cancelled), &mut Vec::new()), Answer::Pending(_)));
}

/// Says that it started, and then takes no notice of a cancel until it is released.
struct Stubborn(u32, Sender<u32>, Arc<Mutex<()>>);

impl Hash for Stubborn {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl Query for Stubborn {
    type Answer = ();

    fn answer(&self, _: &Control) -> Result<()> {
        _ = self.1.send(self.0);
        drop(locked(&self.2));
        Ok(())
    }
}

#[test]
fn a_held_key_starts_only_its_first_and_its_last_preview() {
    let (engine, events) = engine();
    let (started, heard) = mpsc::channel();
    let gate = Arc::new(Mutex::new(()));
    let held = locked(&gate);
    for number in 0..100 {
        let mut wants = Vec::new();
        engine.previews.ask(Stubborn(number, started.clone(), gate.clone()), &mut wants);
        engine.previews.pursue(wants);
        if number == 0 {
            assert_eq!(heard.recv(), Ok(0));
        }
    }
    drop(held);
    events.recv().unwrap();
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), [99]);
}
