//! Where requests meet the accounts: faults, then the service, then the disk and the machines.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use crate::account_store::AccountStore;
use crate::accounts::Accounts;
use crate::autoscaler::{self, Autoscaler};
use crate::clock::{self, Clock};
use crate::cloud::Context;
use crate::control::Command;
use crate::faults::{Delivery, Injector};
use crate::folder::Folder;
use crate::machines::{Backend, Simulated, Stream};
use crate::wire::{Request, Response};
use crate::world_cache::WorldCache;
use crate::{Error, LoggedRequest, Options, Reply, Resource, Service};

/// How long, in simulated time, a stalled request hangs before it is dropped.
const STALL: Duration = Duration::from_secs(120);

/// What a connection does with a request.
pub(crate) enum Outcome {
    Reply(Response),
    Truncated(Response),
    Reset,
    Stall(Duration),
}

pub(crate) struct Hub {
    pub(crate) key: String,
    pub(crate) closed: CancellationToken,
    /// The machines, unless the caller brought its own back end.
    pub(crate) simulated: Option<Arc<Simulated>>,
    backend: Arc<dyn Backend>,
    folder: Folder,
    clock: Clock,
    delay: Duration,
    speed: f64,
    cut_off: watch::Sender<bool>,
    state: Mutex<State>,
}

struct State {
    accounts: Accounts,
    faults: Injector,
    account_store: AccountStore,
    world_cache: WorldCache,
    autoscaler: Autoscaler,
}

impl Hub {
    pub(crate) async fn open(folder: Folder, options: Options) -> Result<Self, Error> {
        let (account_store, accounts) = AccountStore::open(&folder.accounts(), &folder.changes())
            .map_err(Error::at(&folder.accounts()))?;
        let (backend, simulated) = match options.backend {
            Some(backend) => (backend, None),
            None => {
                let path = folder.machines();
                let simulated =
                    Arc::new(Simulated::open(&path, options.delay).map_err(Error::at(&path))?);
                (simulated.clone() as Arc<dyn Backend>, Some(simulated))
            }
        };
        let mut world_cache = WorldCache::default();
        world_cache.update(&accounts);
        backend
            .reconcile(&world_cache.world)
            .await
            .map_err(Error::Machines)?;
        Ok(Self {
            key: format!("{:032x}", fastrand::u128(..)),
            closed: CancellationToken::new(),
            simulated,
            backend,
            folder,
            clock: Clock::start(),
            delay: options.delay,
            speed: options.speed,
            cut_off: watch::Sender::new(false),
            state: Mutex::new(State {
                accounts,
                faults: Injector::new(options.faults),
                account_store,
                world_cache,
                autoscaler: Autoscaler::default(),
            }),
        })
    }

    pub(crate) async fn service_at(&self, host: &str, port: u16) -> Option<Service> {
        self.state.lock().await.accounts.service_at(host, port)
    }

    pub(crate) async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        if *self.cut_off.borrow() {
            return Err(io::ErrorKind::NetworkDown.into());
        }
        self.advance(&mut *self.state.lock().await)
            .await
            .map_err(io::Error::other)?;
        self.backend.connect(host, port).await
    }

    pub(crate) async fn await_cut(&self) {
        // The sender lives in `self`, so the wait cannot fail.
        drop(self.cut_off.subscribe().wait_for(|cut_off| *cut_off).await);
    }

    /// Answers a client.
    pub(crate) async fn serve(&self, service: Service, request: &Request) -> Outcome {
        let mut state = self.state.lock().await;
        let outcome = self.weather(&mut state, service, request).await;
        self.cut_off.send_replace(state.faults.is_cut_off());
        outcome.unwrap_or_else(|error| Outcome::Reply(Response::text(500, error)))
    }

    async fn weather(
        &self,
        state: &mut State,
        service: Service,
        request: &Request,
    ) -> Result<Outcome, Error> {
        let is_write = state.accounts.cloud(service).is_write(request);
        let decide_fault =
            state
                .faults
                .decide_fault(request.method.as_str(), &request.path, is_write);
        let response = match decide_fault.takes_effect {
            true => self.handle(state, service, request, false).await?,
            false => Response::default(),
        };
        let outcome = match decide_fault.delivery {
            Delivery::Reply => Outcome::Reply(response),
            Delivery::Error(status, code) => {
                Outcome::Reply(state.accounts.cloud(service).error(status, code.as_deref()))
            }
            Delivery::Truncated => Outcome::Truncated(response),
            Delivery::Reset => Outcome::Reset,
            Delivery::Stall => Outcome::Stall(clock::real(STALL, self.speed)),
        };
        let status = match &outcome {
            Outcome::Reply(response) => Some(response.status),
            _ => None,
        };
        let log = self.folder.requests();
        LoggedRequest::new(service, request, is_write, status)
            .append_to(&log)
            .map_err(Error::at(&log))?;
        Ok(outcome)
    }

    fn owner_context<'a>(&self, faults: &'a mut Injector, accounts: &Accounts) -> Context<'a> {
        Context {
            now: self.clock.now(),
            delay: Duration::ZERO,
            speed: self.speed,
            faults,
            factory: accounts.factory.clone(),
            is_owner: true,
        }
    }

    async fn handle(
        &self,
        state: &mut State,
        service: Service,
        request: &Request,
        is_owner: bool,
    ) -> Result<Response, Error> {
        self.advance(state).await?;
        state.accounts.inspect_disks(&*self.backend);
        let mut no_faults = Injector::default();
        let mut context = match is_owner {
            true => self.owner_context(&mut no_faults, &state.accounts),
            false => Context {
                delay: self.delay,
                is_owner,
                ..self.owner_context(&mut state.faults, &state.accounts)
            },
        };
        let response = state.accounts.cloud(service).handle(request, &mut context);
        if !request.is_read() {
            self.commit(state).await?;
        }
        Ok(response)
    }

    /// Gives a cluster autoscaler its turns, until the sandbox is closed.
    pub(crate) async fn run_autoscaler(self: Arc<Self>) {
        let Some(machines) = &self.simulated else {
            return;
        };
        let pause = clock::real(autoscaler::SCAN_INTERVAL, self.speed);
        while tokio::time::timeout(pause, self.closed.cancelled())
            .await
            .is_err()
        {
            let state = &mut *self.state.lock().await;
            let Some(started) = machines.autoscaler() else {
                continue;
            };
            let mut no_faults = Injector::default();
            let context = &mut self.owner_context(&mut no_faults, &state.accounts);
            let mut api = autoscaler::Api {
                accounts: &mut state.accounts,
                context,
                has_written: false,
            };
            state.autoscaler.scan(&started, machines, &mut api);
            if api.has_written
                && let Err(error) = self.commit(state).await
            {
                state.autoscaler.failure = Some(error.to_string());
            }
        }
    }

    /// Operations end when someone looks, which needs no timer and works across processes.
    async fn advance(&self, state: &mut State) -> Result<(), Error> {
        match state.accounts.advance(self.clock.now()) {
            true => self.commit(state).await,
            false => Ok(()),
        }
    }

    async fn commit(&self, state: &mut State) -> Result<(), Error> {
        self.commit_as(state, false).await
    }

    /// The machines that go in an `accident` are nobody's fault.
    async fn commit_as(&self, state: &mut State, accident: bool) -> Result<(), Error> {
        if self.closed.is_cancelled() {
            return Err(self.folder.in_use());
        }
        (state.account_store.commit(&state.accounts)).map_err(Error::at(&self.folder.changes()))?;
        let Some(difference) = state.world_cache.update(&state.accounts) else {
            return Ok(());
        };
        for id in difference.gone.iter().filter(|_| accident) {
            self.backend.expect_loss(id);
        }
        let update = self.backend.update(
            &state.world_cache.world,
            &difference.changed,
            &difference.gone,
        );
        update.await.map_err(Error::Machines)
    }

    pub(crate) async fn run(&self, command: Command) -> Result<Value, Error> {
        let state = &mut *self.state.lock().await;
        self.advance(state).await?;
        Ok(match command {
            Command::Furnish(mut fixtures) => {
                // What a cluster file calls an existing machine may be one of Proxmox's VMs.
                if let Some(machines) = &self.simulated {
                    let is_taken = |address| machines.is_self_assigned(address);
                    fixtures
                        .hosts
                        .retain(|host| !host.address().is_some_and(is_taken));
                }
                let mut no_faults = Injector::default();
                let mut context = self.owner_context(&mut no_faults, &state.accounts);
                state
                    .accounts
                    .furnish(*fixtures, &self.folder, &mut context)?;
                json!(self.commit(state).await?)
            }
            Command::Resources => json!(state.accounts.resources()),
            Command::AutoscalerFailure => json!(state.autoscaler.failure),
            Command::Remove(resource) => json!(self.remove(state, &resource).await?),
            Command::Violations => self
                .backend
                .violations()
                .iter()
                .map(ToString::to_string)
                .collect(),
            Command::UserData => {
                let machines = state
                    .world_cache
                    .world
                    .machines
                    .iter()
                    .filter(|machine| !machine.user_data.is_empty());
                json!(
                    machines
                        .map(|machine| (&machine.name, &machine.user_data))
                        .collect::<BTreeMap<_, _>>()
                )
            }
            Command::SetFaults(faults) => {
                state.faults = Injector::new(faults);
                self.cut_off.send_replace(false);
                Value::Null
            }
            Command::Call {
                service,
                method,
                target,
                body,
            } => {
                let request = Request::json(&method, service.usual_host(), &target, &body);
                let request = request.map_err(|error| Error::BadCall(error.to_string()))?;
                let response = self.handle(state, service, &request, true).await?;
                self.advance(state).await?;
                json!(Reply {
                    status: response.status,
                    body: serde_json::from_slice(&response.body).unwrap_or_default()
                })
            }
        })
    }

    async fn remove(&self, state: &mut State, resource: &Resource) -> Result<bool, Error> {
        let found = state.accounts.remove(resource);
        self.commit_as(state, true).await?;
        Ok(found)
    }
}
