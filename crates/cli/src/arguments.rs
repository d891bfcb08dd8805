//! The command line.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{ArgAction, Args, FromArgMatches, Parser, Subcommand, ValueEnum};
use keelwright_import::Format;
use keelwright_lifecycle::Subject;
use keelwright_model::{Cidr, DistributionKind, ProviderKind, Stage};

pub(crate) const DEFAULT_FILE: &str = "cluster.yaml";

const EXAMPLES: &str = "\
Examples:
  keelwright init --provider hetzner --distribution k3s   Write a starter file
  keelwright check                 Find every problem in it
  keelwright apply --sandbox       Rehearse, with no account
  keelwright apply                 Build the cluster, or change it
  keelwright kubeconfig --merge    Use it

Exit status: 0 success, 1 failure, 2 wrong usage, 3 changes found by `plan --check`, or trouble by `status --check`.";

const ROTATED: &[(&str, Option<Subject>)] = &[
    ("certificates", None),
    rotated(Subject::Ssh),
    rotated(Subject::Tokens),
    rotated(Subject::Encryption),
    rotated(Subject::ServiceAccounts),
    rotated(Subject::Ca),
];

const fn rotated(subject: Subject) -> (&'static str, Option<Subject>) {
    (subject.as_str(), Some(subject))
}

/// One cluster file becomes a running Kubernetes cluster, and stays the safe way to change it.
#[derive(Parser)]
#[command(name = "keelwright", version, after_help = EXAMPLES)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) global: Global,
}

#[derive(Args)]
pub(crate) struct Global {
    /// The cluster file
    #[arg(short, long, global = true, default_value = DEFAULT_FILE)]
    pub(crate) file: PathBuf,
    /// `text` or `json`
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORM",
        default_value = "text",
        hide_possible_values = true
    )]
    pub(crate) output: Form,
    /// Rehearse against simulated clouds and nodes: no credentials, and nothing real is made
    #[arg(long, global = true)]
    pub(crate) sandbox: bool,
    /// How long each slow operation takes in the sandbox, such as 200ms
    #[arg(long, global = true, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub(crate) sandbox_delay: Option<Duration>,
    /// Go ahead without asking
    #[arg(short, long, global = true)]
    pub(crate) yes: bool,
    /// How long pods get to leave a node before the run stops [default: 10m]
    #[arg(long, global = true, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub(crate) drain_timeout: Option<Duration>,
    /// The age identity that opens encrypted secrets and backups [default: $SOPS_AGE_KEY_FILE, or the key in $SOPS_AGE_KEY]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) age_identity: Option<PathBuf>,
    /// Trace each request and SSH command; twice for what each wait sees
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub(crate) verbose: u8,
    #[arg(skip)]
    pub(crate) warnings: crate::warnings::Warnings,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Form {
    Text,
    Json,
    Markdown,
    Terraform,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Write a starter cluster file
    #[command(
        after_help = "Example:\n  keelwright init --provider proxmox --distribution talos --name homelab"
    )]
    Init(Init),
    /// Report every problem in the cluster file, offline
    #[command(after_help = "Example:\n  keelwright check -f staging.yaml")]
    Check,
    /// Print the cluster file, merged with those that it extends
    #[command(after_help = "Example:\n  keelwright show -f staging.yaml")]
    Show,
    /// Show the address plan, and record it in the lock
    #[command(
        after_help = "Examples:\n  keelwright addresses --locked\n  keelwright addresses -o terraform"
    )]
    Addresses {
        /// Fail instead of changing the lock
        #[arg(long)]
        locked: bool,
        /// Free the addresses of removed nodes and pools
        #[arg(long, conflicts_with = "locked")]
        release: bool,
    },
    /// Write node configurations, access files and exports, offline
    #[command(after_help = "Example:\n  keelwright render --dir rendered")]
    Render {
        /// The folder to write to
        #[arg(long)]
        dir: PathBuf,
    },
    /// Show what `apply` would do, and why
    #[command(
        after_help = "Examples:\n  keelwright plan --check || echo 'the cluster has drifted'\n  keelwright plan --out next.plan -o markdown"
    )]
    Plan {
        /// Exit with status 3 if there are changes
        #[arg(long)]
        check: bool,
        /// Save the plan, for `apply --plan`
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Make the cluster match the file: build, scale, repair or upgrade it
    #[command(
        after_help = "Examples:\n  keelwright apply --sandbox --yes\n  keelwright apply --until controlPlane\n  keelwright apply --plan next.plan"
    )]
    Apply {
        /// Run exactly the plan that `plan --out` saved, without asking
        #[arg(long, value_name = "FILE", conflicts_with_all = ["until", "delete_volumes", "delete_images"])]
        plan: Option<PathBuf>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Show what is wrong, the nodes, add-ons, outputs and drift
    #[command(after_help = "Examples:\n  keelwright status -o json\n  keelwright status --check")]
    Status {
        /// Exit with status 3 if a node, etcd, an add-on or the backups are unwell, or a certificate is close to its expiry
        #[arg(long)]
        check: bool,
    },
    /// Print a kubeconfig, by default an administrator's
    #[command(
        after_help = "Examples:\n  (umask 077; keelwright kubeconfig > kubeconfig)\n  keelwright kubeconfig --user dev --group developers --ttl 8h --merge"
    )]
    Kubeconfig(Kubeconfig),
    /// Open a shell on a node, or run a command there
    #[command(after_help = "Example:\n  keelwright ssh shop-worker-01 -- uname -m")]
    Ssh {
        /// The node, or the dedicated bastion
        node: String,
        /// A command for the node's shell; all that follows its first word belongs to it
        #[arg(trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// Build a node anew, with its name, address and volumes
    #[command(after_help = "Example:\n  keelwright replace shop-worker-02")]
    Replace {
        /// The node
        node: String,
        /// Give up the claims whose data lies on the node's own disk
        #[arg(long)]
        delete_volumes: bool,
    },
    /// Replace certificates or keys, with the cluster in service
    #[command(after_help = "Examples:\n  keelwright rotate certificates\n  keelwright rotate ca")]
    Rotate {
        /// What to replace
        #[arg(value_parser = one_of(ROTATED, |it| it.0))]
        what: (&'static str, Option<Subject>),
    },
    /// Drain and reboot machines in turn
    #[command(after_help = "Example:\n  keelwright reboot web")]
    Reboot {
        /// A pool, a node or the bastion [default: all]
        target: Option<String>,
    },
    /// Install the system's updates, and reboot the machines that need it
    #[command(after_help = "Example:\n  keelwright patch")]
    Patch {
        /// A pool, a node or the bastion [default: all]
        target: Option<String>,
    },
    /// Save a verified snapshot of etcd
    #[command(after_help = "Example:\n  keelwright backup before-upgrade.snapshot")]
    Backup {
        /// The file to create [default: NAME-TIME.snapshot]
        snapshot: Option<PathBuf>,
    },
    /// Rebuild the control plane from a snapshot
    #[command(
        after_help = "Examples:\n  keelwright restore before-upgrade.snapshot\n  keelwright restore --s3"
    )]
    Restore {
        /// A file that `backup` wrote; with --s3, a backup's name [default there: the newest]
        #[arg(required_unless_present = "s3")]
        snapshot: Option<PathBuf>,
        /// Take it from the bucket of `backups`
        #[arg(long)]
        s3: bool,
        /// Give up the claims on nodes that are wiped, and volumes that the file no longer has
        #[arg(long)]
        delete_volumes: bool,
    },
    /// Delete the cluster
    #[command(after_help = "Example:\n  keelwright destroy --delete-volumes")]
    Destroy {
        /// Delete data volumes too, and give up the claims on the nodes' own disks
        #[arg(long)]
        delete_volumes: bool,
        /// Delete its cached images too
        #[arg(long)]
        delete_images: bool,
    },
    /// Clear the lock of a run that has died on another machine
    #[command(after_help = "Example:\n  keelwright unlock -f staging.yaml")]
    Unlock,
    /// Convert another tool's file into a cluster file
    #[command(
        after_help = "Examples:\n  keelwright import talhelper talconfig.yaml --dir homelab\n  \
        keelwright import kube-hetzner kube.tf --dir shop --name shop\n  \
        keelwright import proxmox-talos terraform.tfvars --dir lab \\\n    --endpoint https://pve1.example.com:8006"
    )]
    Import(Box<Import>),
    /// Take over a running cluster that another tool made, restarting nothing
    #[command(
        after_help = "Examples:\n  keelwright adopt --identity ~/.ssh/id_ed25519\n  keelwright adopt --talosconfig clusterconfig/talosconfig\n  keelwright adopt --undo"
    )]
    Adopt(Adopt),
    /// Look into the simulated cloud, or meddle with it
    #[command(
        subcommand,
        after_help = "Example:\n  keelwright sandbox remove machine shop-worker-01"
    )]
    Sandbox(SandboxCommand),
    /// Print the cluster file's JSON Schema
    #[command(after_help = "Example:\n  keelwright schema > cluster.schema.json")]
    Schema,
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(keelwright completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the manual page, or write one for each command
    #[command(after_help = "Example:\n  keelwright man | man -l -")]
    Man {
        /// The folder to write all pages to
        #[arg(long)]
        dir: Option<PathBuf>,
    },
}

#[derive(Args)]
pub(crate) struct Init {
    /// Where the machines come from
    #[arg(long, value_parser = one_of(ProviderKind::ALL, ProviderKind::as_str))]
    pub(crate) provider: ProviderKind,
    /// Which Kubernetes runs on them
    #[arg(long, value_parser = one_of(DistributionKind::ALL, DistributionKind::as_str))]
    pub(crate) distribution: DistributionKind,
    /// The cluster's name
    #[arg(long, default_value = "demo")]
    pub(crate) name: String,
    /// Who may reach SSH and the APIs, on a cloud
    #[arg(long, value_name = "RANGE", value_delimiter = ',')]
    pub(crate) allow: Vec<Cidr>,
}

#[derive(Args)]
pub(crate) struct Kubeconfig {
    /// Make it for this user, who may do only what RBAC allows
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub(crate) user: Option<String>,
    /// The user's group
    #[arg(long, requires = "user", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) group: Option<String>,
    /// How long it is valid, such as 8h [default: 365d]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub(crate) ttl: Option<Duration>,
    /// Add it to the first file in $KUBECONFIG, or to ~/.kube/config, instead of printing it
    #[arg(long)]
    pub(crate) merge: bool,
}

#[derive(Args)]
pub(crate) struct Scope {
    /// Stop after this stage
    #[arg(long, value_name = "STAGE", value_parser = one_of(Stage::ALL, Stage::as_str))]
    pub(crate) until: Option<Stage>,
    /// Give up data: volumes that the file no longer has, and claims of nodes or charts that go
    #[arg(long)]
    pub(crate) delete_volumes: bool,
    /// Delete the cached images that this cluster no longer needs
    #[arg(long)]
    pub(crate) delete_images: bool,
}

#[derive(Args)]
pub(crate) struct Import {
    /// The tool that the file is for
    #[arg(value_parser = one_of(Format::ALL, Format::as_str))]
    pub(crate) format: Format,
    /// Its file
    #[arg(value_name = "FILE")]
    pub(crate) source: PathBuf,
    /// The folder to write to
    #[arg(long, default_value = ".")]
    pub(crate) dir: PathBuf,
    /// The cluster's name, instead of the source's
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// Who may reach SSH and the APIs, instead of the source's list
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    pub(crate) allow: Vec<Cidr>,
    /// The running cluster's secrets [default: the talsecret file beside FILE]
    #[arg(long, value_name = "FILE", help_heading = "For talhelper")]
    pub(crate) secrets: Option<PathBuf>,
    /// An age public key to encrypt the secrets to [default: those that sops encrypted them to]
    #[arg(long, value_name = "KEY", help_heading = "For talhelper")]
    pub(crate) recipient: Vec<String>,
    /// A file of variables [default: the talenv files beside FILE]
    #[arg(long, value_name = "FILE", help_heading = "For talhelper")]
    pub(crate) env_file: Vec<PathBuf>,
    /// The API's URL
    #[arg(long, value_name = "URL", help_heading = "For proxmox-talos")]
    pub(crate) endpoint: Option<String>,
    /// The storage for disks
    #[arg(long, help_heading = "For proxmox-talos")]
    pub(crate) storage: Option<String>,
    /// The nodes' bridge
    #[arg(long, help_heading = "For proxmox-talos")]
    pub(crate) bridge: Option<String>,
    /// The nodes' range
    #[arg(long, help_heading = "For proxmox-talos")]
    pub(crate) cidr: Option<Cidr>,
    /// The nodes' gateway
    #[arg(long, value_name = "ADDRESS", help_heading = "For proxmox-talos")]
    pub(crate) gateway: Option<IpAddr>,
}

#[derive(Args)]
pub(crate) struct Adopt {
    /// Your SSH key for the machines [default: those that `ssh` would try]
    #[arg(long, value_name = "FILE")]
    pub(crate) identity: Option<String>,
    /// The machines' host keys [default: ~/.ssh/known_hosts]
    #[arg(long, value_name = "FILE")]
    pub(crate) known_hosts: Option<String>,
    /// Your access to Talos nodes [default: $TALOSCONFIG, or ~/.talos/config]
    #[arg(long, value_name = "FILE")]
    pub(crate) talosconfig: Option<String>,
    /// Remove Keelwright's marks again, and the files that `adopt` wrote
    #[arg(long)]
    pub(crate) undo: bool,
}

#[derive(Subcommand)]
pub(crate) enum SandboxCommand {
    /// List what has been made
    List,
    /// Delete something behind Keelwright's back
    Remove {
        /// Its kind, as `sandbox list` shows it
        kind: String,
        /// Its name
        name: String,
    },
    /// Serve the simulated clouds to other clients until interrupted
    Serve,
    /// Forget everything that was rehearsed
    Reset,
}

/// Lets clap list, complete and correct the words of a library's enum.
fn one_of<T: Copy + Send + Sync + 'static>(
    all: &'static [T],
    word: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let words = PossibleValuesParser::new(all.iter().map(move |value| word(*value)));
    words.try_map(move |chosen| {
        all.iter()
            .copied()
            .find(|value| word(*value) == chosen)
            .ok_or("unknown value")
    })
}

impl Import {
    fn has_foreign_options(&self) -> bool {
        let names = [&self.endpoint, &self.storage, &self.bridge];
        let for_proxmox = names.iter().any(|name| name.is_some())
            || self.cidr.is_some()
            || self.gateway.is_some();
        let for_talhelper = self.secrets.is_some() || !self.env_file.is_empty();
        (for_proxmox && self.format != Format::ProxmoxTalos)
            || (for_talhelper && self.format != Format::Talhelper)
    }
}

impl Arguments {
    /// Exits with status 2 on wrong usage.
    pub(crate) fn read() -> Self {
        let mut command = crate::help::command();
        let parsed = Self::from_arg_matches(&command.get_matches_mut());
        let arguments = parsed.unwrap_or_else(|error| error.format(&mut command).exit());
        if let Some(conflict) = arguments.conflict() {
            command.error(ErrorKind::ArgumentConflict, conflict).exit();
        }
        arguments
    }

    fn conflict(&self) -> Option<&'static str> {
        let global = &self.global;
        match (&self.command, global.output) {
            (Command::Sandbox(_), Form::Text | Form::Json) => None,
            // Whoever forgets `--sandbox` here would otherwise act on the real cloud.
            _ if global.sandbox_delay.is_some() && !global.sandbox => {
                Some("--sandbox-delay needs --sandbox")
            }
            (Command::Ssh { command, .. }, _)
                if !global.sandbox && command.iter().any(|word| word == "--sandbox") =>
            {
                Some("--sandbox must come before the command, or be quoted with it")
            }
            (Command::Kubeconfig(Kubeconfig { merge: true, .. }), _) if global.sandbox => {
                Some("--merge would put a rehearsal in the place of the real cluster")
            }
            (Command::Import(import), _) if import.has_foreign_options() => {
                Some("an option is for another format: see `keelwright import --help`")
            }
            (Command::Addresses { release: true, .. }, Form::Terraform) => {
                Some("-o terraform writes nothing, so it cannot --release")
            }
            (Command::Addresses { .. }, Form::Terraform)
            | (Command::Plan { .. }, Form::Markdown)
            | (_, Form::Text | Form::Json) => None,
            (_, Form::Markdown) => Some("-o markdown is only for `plan`"),
            (_, Form::Terraform) => Some("-o terraform is only for `addresses`"),
        }
    }
}
