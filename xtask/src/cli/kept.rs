//! A lab that outlives the command that started it: a server owns it, and takes verbs on a socket.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command, Stdio};
use std::sync::mpsc;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Subcommand;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xtask::components::{Components, cache_dir};
use xtask::lab::{Charm, Config, JujuChoice, Lab};

use crate::verbs::{self, Reply, Verb};

#[derive(clap::Args)]
pub struct Args {
    /// Tells this lab from others that are up
    #[arg(long, default_value = "default", value_parser = plain_name)]
    name: String,
    #[command(subcommand)]
    request: Request,
}

#[derive(Subcommand)]
enum Request {
    /// Start a lab with the charm deployed, and leave it running
    Up(Up),
    #[command(flatten)]
    Verb(Verb),
    #[command(hide = true)]
    Serve,
}

#[derive(clap::Args, Serialize, Deserialize)]
struct Up {
    /// Which charm to deploy
    #[arg(default_value = "calico", value_parser = Charm::ALL.map(Charm::name))]
    application: String,
    /// Use the stand-in, as this Juju [default: the real one of JUJU_BIN_DIR, or else 3.6]
    #[arg(long, value_parser = ["2.9", "3.6", "4.0"])]
    juju: Option<String>,
    /// Leave the charm for you to deploy, with `lab juju`
    #[arg(long, conflicts_with_all = ["charm", "config"])]
    no_deploy: bool,
    /// How many workers join the control plane
    #[arg(long, default_value_t = 2)]
    workers: u8,
    /// Deploy this archive instead of packing the checkout
    #[arg(long, value_parser = verbs::absolute)]
    charm: Option<PathBuf>,
    /// An option of the charm, as KEY=VALUE
    #[arg(long)]
    config: Vec<String>,
}

/// Errors cross to the client as text.
type Answer = Result<Reply, String>;

pub fn run(Args { name, request }: Args) -> Result<()> {
    match request {
        Request::Up(up) => start_server(&name, up),
        Request::Verb(verb) => ask(&name, verb),
        Request::Serve => serve(&name),
    }
}

fn start_server(name: &str, mut up: Up) -> Result<()> {
    ensure!(
        UnixStream::connect(file(name, "socket")?).is_err(),
        "the lab `{name}` is already up; take it down, or give another a --name"
    );
    verbs::pairs(&up.config)?;
    println!("{}", Components::get()?);
    if !up.no_deploy {
        or_pack(&mut up.charm, &up.application)?;
    }
    fs::write(file(name, "charm")?, &up.application)?;
    println!("Starting the lab");

    let log = file(name, "log")?;
    let mut server = Command::new(env::current_exe()?)
        .args(["lab", "--name", name, "serve"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(File::create(&log)?)
        .process_group(0)
        .spawn()?;
    let pipes = server.stdin.take().zip(server.stdout.take());
    let (mut to_server, from_server) = pipes.context("no pipes to the server")?;
    send(&mut to_server, &up)?;
    let Ok(started) = receive::<String>(BufReader::new(from_server)) else {
        server.wait()?;
        bail!(
            "the lab did not start:\n{}",
            fs::read_to_string(log)?.trim()
        );
    };
    send(&mut to_server, &"keep")?;
    println!("\n{started}\nHooks are running: follow them with `cargo xtask lab status`.");
    Ok(())
}

fn ask(name: &str, mut verb: Verb) -> Result<()> {
    let server = UnixStream::connect(file(name, "socket")?).ok();
    let server =
        server.with_context(|| format!("no lab `{name}` is up: see `cargo xtask lab up`"))?;
    if let Verb::Refresh { path, .. } = &mut verb {
        or_pack(path, &fs::read_to_string(file(name, "charm")?)?)?;
    }
    if let Verb::Juju { cwd, .. } = &mut verb {
        *cwd = env::current_dir()?;
    }
    send(&server, &verb)?;
    let answer: Answer = receive(BufReader::new(&server)).context("the lab did not answer")?;
    match answer.map_err(|error| anyhow!(error))? {
        Reply::Print { text, failure } => {
            if !text.is_empty() {
                // A reader that has seen enough, such as `head`, is no failure.
                writeln!(io::stdout(), "{}", text.trim_end()).ok();
            }
            failure.map_or(Ok(()), |failure| Err(anyhow!(failure)))
        }
        Reply::Run { program, args, env } => {
            let mut command = Command::new(program);
            Err(command.args(args).env_clear().envs(env).exec().into())
        }
    }
}

fn serve(name: &str) -> Result<()> {
    let only_server = File::create(file(name, "lock")?)?;
    ensure!(only_server.try_lock().is_ok(), "`{name}` is already up");
    let up: Up = receive(io::stdin().lock())?;
    // If `lab up` is interrupted, it never says to keep the lab. Ending this process removes it.
    thread::spawn(|| {
        if receive::<String>(io::stdin().lock()).is_err() {
            process::exit(1);
        }
    });

    let lab = deploy(&up)?;
    let socket = file(name, "socket")?;
    fs::remove_file(&socket).ok();
    let listener = UnixListener::bind(&socket)?;
    let hooks = lab.juju().run_unattended()?;
    send(io::stdout(), &lab.juju().status_table())?;

    let (clients, requests) = mpsc::channel();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let clients = clients.clone();
            thread::spawn(move || {
                let verb = receive::<Verb>(BufReader::new(&client)).ok()?;
                clients.send((client, verb)).ok()
            });
        }
    });
    // Each verb has a thread, so that `status` answers while an action runs.
    let last_client = thread::scope(|scope| {
        for (client, verb) in requests {
            if matches!(verb, Verb::Down) {
                lab.juju().shutdown();
                return Some((client, answer(&lab, &verb)));
            }
            let lab = &lab;
            scope.spawn(move || send(&client, &answer(lab, &verb)));
        }
        None
    });

    drop(hooks);
    drop(lab);
    fs::remove_file(socket)?;
    drop(only_server);
    last_client.map_or(Ok(()), |(client, answer)| send(&client, &answer))
}

fn deploy(up: &Up) -> Result<Lab> {
    let lab = Lab::start(Config {
        charm: up.application.parse()?,
        juju: (up.juju.as_deref().map(str::parse).transpose()?)
            .map_or(JujuChoice::Any, JujuChoice::StandIn),
        ..Config::with_workers(up.workers.into())
    })?;
    if let Some(archive) = &up.charm {
        lab.deploy_archive(archive)?;
        let options = verbs::pairs(&up.config)?;
        lab.juju().set_config(lab.application(), &options)?;
    }
    Ok(lab)
}

fn answer(lab: &Lab, verb: &Verb) -> Answer {
    verb.apply(lab).map_err(|error| format!("{error:#}"))
}

/// The client packs, so that the person sees the compiler's messages.
fn or_pack(archive: &mut Option<PathBuf>, charm: &str) -> Result<()> {
    if archive.is_none() {
        *archive = Some(charm.parse::<Charm>()?.archive()?.to_owned());
    }
    Ok(())
}

fn file(name: &str, extension: &str) -> Result<PathBuf> {
    Ok(cache_dir("kept")?.join(format!("{name}.{extension}")))
}

fn plain_name(name: &str) -> Result<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-';
    ensure!(name.chars().all(is_plain), "use letters, digits and `-`");
    Ok(name.to_owned())
}

fn send(mut to: impl Write, message: &impl Serialize) -> Result<()> {
    Ok(writeln!(to, "{}", serde_json::to_string(message)?)?)
}

fn receive<T: DeserializeOwned>(mut from: impl BufRead) -> Result<T> {
    let mut line = String::new();
    from.read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
