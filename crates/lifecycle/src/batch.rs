//! Doing once, for all who wait, what a thousand nodes' steps would otherwise each do alone.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use crate::{Error, Result};

type Caller<Q, A> = (Q, oneshot::Sender<Result<A>>);

pub(crate) struct Batch<Q, A> {
    waiting: Mutex<Vec<Caller<Q, A>>>,
    /// Held by the one who serves all, with the time before which the next round must not begin.
    turn: tokio::sync::Mutex<Option<Instant>>,
}

impl<Q, A> Default for Batch<Q, A> {
    fn default() -> Self {
        Self {
            waiting: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        }
    }
}

impl<Q: Clone, A: Clone> Batch<Q, A> {
    /// The answer of a round that began after this call, so it is never older than one's own would
    /// be. `rest` is the pause after a round, given how many it served and how long it took.
    pub(crate) async fn ask<F: Future<Output = Result<A>>>(
        &self,
        question: Q,
        serve: impl FnOnce(Vec<Q>) -> F,
        rest: impl FnOnce(u32, Duration) -> Duration,
    ) -> Result<A> {
        let waiting = || self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        let mut turn = loop {
            let (asker, mut answer) = oneshot::channel();
            waiting().push((question.clone(), asker));
            // An asker that is dropped unanswered asks again, and may then serve.
            let answer = tokio::select! {
                biased;
                answer = &mut answer => answer.ok(),
                turn = self.turn.lock() => match answer.try_recv() {
                    Ok(answer) => Some(answer),
                    Err(_) => break turn,
                },
            };
            if let Some(answer) = answer {
                return answer;
            }
        };
        if let Some(time) = turn.filter(|time| *time > Instant::now()) {
            sleep_until(time).await;
        }
        let others = std::mem::take(&mut *waiting()).into_iter();
        let (mut questions, askers): (Vec<_>, Vec<_>) =
            others.filter(|(_, it)| !it.is_closed()).unzip();
        questions.push(question);
        let (count, started) = (
            questions.len().try_into().unwrap_or(u32::MAX),
            Instant::now(),
        );
        let answer = serve(questions).await;
        *turn = Some(Instant::now() + rest(count, started.elapsed()));
        for asker in askers {
            let shared = match &answer {
                Ok(answer) => Ok(answer.clone()),
                Err(Error::Unreachable { target, cause }) => Err(Error::unreachable(target, cause)),
                Err(error) if error.is_transient() => Err(Error::unreachable("the cluster", error)),
                Err(_) => break,
            };
            asker.send(shared).ok();
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures::future::join_all;
    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The sizes of the rounds that serve a hundred at once, and what each of them is told.
    async fn crowd(answer: fn(usize) -> Result<usize>) -> (Vec<usize>, Vec<Result<usize>>) {
        let (batch, rounds) = (Batch::default(), RefCell::new(Vec::new()));
        let serve = async |questions: Vec<usize>| {
            rounds.borrow_mut().push(questions.len());
            sleep(SECOND).await;
            answer(rounds.borrow().len())
        };
        let answers = join_all((0..100).map(|it| batch.ask(it, serve, |_, took| took))).await;
        (rounds.into_inner(), answers)
    }

    #[tokio::test(start_paused = true)]
    async fn those_who_ask_during_a_round_share_the_next() {
        let started = Instant::now();
        let (rounds, answers) = crowd(Ok).await;
        assert_eq!(rounds, [1, 99]);
        assert_eq!(answers.iter().filter(|it| matches!(it, Ok(2))).count(), 99);
        assert_eq!(started.elapsed(), SECOND * 3);
    }

    #[tokio::test(start_paused = true)]
    async fn a_passing_failure_is_shared_and_any_other_is_each_ones_own() {
        let (rounds, answers) = crowd(|_| Err(Error::unreachable("it", "down"))).await;
        assert_eq!(rounds.len(), 2);
        assert!(
            answers
                .iter()
                .all(|it| it.as_ref().is_err_and(Error::is_transient))
        );

        let (rounds, answers) = crowd(|_| Err(Error::unexpected("it", "full"))).await;
        assert_eq!(rounds.len(), 100);
        assert!(
            answers
                .iter()
                .all(|it| matches!(it, Err(Error::Unexpected { .. })))
        );
    }

    #[tokio::test(start_paused = true)]
    async fn another_serves_if_the_one_who_does_gives_up() {
        let batch = Batch::default();
        let serve = async |questions: Vec<char>| {
            sleep(SECOND * 2).await;
            Ok(questions)
        };
        let ask = |it| batch.ask(it, serve, |_, _| Duration::ZERO);
        let (_, gave_up, last) =
            tokio::join!(biased; ask('a'), timeout(SECOND * 3, ask('b')), ask('c'));
        assert!(gave_up.is_err());
        assert_eq!(last.unwrap(), ['c']);
    }
}
