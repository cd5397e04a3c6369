//! What runs in the probe pods: a responder that counts the bytes it is sent, and a sender.

use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::Duration;
use std::{fs, thread};

use rustix::io::Errno;
use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};
use serde::{Deserialize, Serialize};

pub const PORT: u16 = 5789;

/// Where the kubelet picks up a container's last words. It keeps 4 KiB of them.
const TERMINATION_LOG: &str = "/dev/termination-log";

const SMALL: usize = 16;
const PATIENCE: Duration = Duration::from_secs(1);
/// The route to a new pod can take a few seconds to reach other nodes.
const ATTEMPTS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Check {
    #[strum(to_string = "small TCP")]
    SmallTcp,
    #[strum(to_string = "small UDP")]
    SmallUdp,
    #[strum(to_string = "full-size TCP")]
    FullTcp,
    #[strum(to_string = "full-size UDP")]
    FullUdp,
}

impl Check {
    pub const ALL: [Self; 4] = [Self::SmallTcp, Self::SmallUdp, Self::FullTcp, Self::FullUdp];
}

/// For each of `Check::ALL`, 0 or the number of the error. Words would not fit for many nodes.
pub type Errors = [i32; 4];

pub const TIMED_OUT: i32 = Errno::TIMEDOUT.raw_os_error();

/// What a sender leaves for the action.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings {
    /// The size of its full-size packets. 0 if it has no route to any target.
    pub mtu: u32,
    /// In the order of its targets.
    pub paths: Vec<Errors>,
}

/// Serves until it is killed.
pub fn respond() -> Result<(), String> {
    // An IPv6 socket takes both families, where the kernel has IPv6 at all.
    let anywhere: [SocketAddr; 2] = [
        (Ipv6Addr::UNSPECIFIED, PORT).into(),
        (Ipv4Addr::UNSPECIFIED, PORT).into(),
    ];
    let listen = || {
        Ok((
            TcpListener::bind(&anywhere[..])?,
            UdpSocket::bind(&anywhere[..])?,
        ))
    };
    let (tcp, udp) = listen().map_err(|error: io::Error| format!("cannot listen: {error}"))?;
    serve(&tcp, udp);
    Ok(())
}

/// The answer is always small, so that a fault shows in the direction in which it lies.
fn serve(tcp: &TcpListener, udp: UdpSocket) {
    thread::spawn(move || {
        let mut packet = vec![0; usize::from(u16::MAX)];
        loop {
            // A lost answer is the sender's to report.
            let _ = udp
                .recv_from(&mut packet)
                .and_then(|(length, sender)| udp.send_to(&receipt(length), sender));
        }
    });
    for mut stream in tcp.incoming().flatten() {
        thread::spawn(move || {
            stream.set_read_timeout(Some(PATIENCE * 5))?;
            let length = io::copy(&mut stream, &mut io::sink())?;
            io::Write::write_all(&mut stream, &receipt(length as usize))
        });
    }
}

fn receipt(length: usize) -> [u8; 8] {
    (length as u64).to_be_bytes()
}

pub fn send(targets: &[IpAddr]) -> Result<(), String> {
    let targets = Vec::from_iter(targets.iter().map(|&ip| SocketAddr::new(ip, PORT)));
    let findings =
        serde_json::to_vec(&examine(&targets, ATTEMPTS)).map_err(|error| error.to_string())?;
    fs::write(TERMINATION_LOG, findings)
        .map_err(|error| format!("cannot write {TERMINATION_LOG}: {error}"))
}

fn examine(targets: &[SocketAddr], attempts: usize) -> Findings {
    // Asked before anything is sent, as the kernel lowers it when it hears of a narrower link.
    let mtus = targets.iter().filter_map(|&target| route_mtu(target).ok());
    let mtu = mtus.min().unwrap_or_default();
    let paths = thread::scope(|scope| {
        let start = |&target| {
            Check::ALL.map(|check| scope.spawn(move || run(check, target, mtu, attempts)))
        };
        let running = Vec::from_iter(targets.iter().map(start));
        let crashed = Errno::IO.raw_os_error();
        let finish = |checks: [thread::ScopedJoinHandle<'_, i32>; 4]| {
            checks.map(|check| check.join().unwrap_or(crashed))
        };
        running.into_iter().map(finish).collect()
    });
    Findings { mtu, paths }
}

fn run(check: Check, target: SocketAddr, mtu: u32, attempts: usize) -> i32 {
    let headers = if target.is_ipv4() { 20 + 8 } else { 40 + 8 };
    let fills_a_packet = (mtu as usize).saturating_sub(headers);
    let attempt = || match check {
        Check::SmallTcp => over_tcp(target, SMALL),
        Check::SmallUdp => over_udp(target, SMALL),
        Check::FullTcp => over_tcp(target, 4 * fills_a_packet),
        Check::FullUdp => over_udp(target, fills_a_packet),
    };
    let mut number = 0;
    for _ in 0..attempts {
        let Err(error) = attempt() else { return 0 };
        number = match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => TIMED_OUT,
            _ => error.raw_os_error().unwrap_or(Errno::BADMSG.raw_os_error()),
        };
        if number != TIMED_OUT {
            thread::sleep(PATIENCE);
        }
    }
    number
}

fn over_tcp(target: SocketAddr, length: usize) -> io::Result<()> {
    let mut stream = TcpStream::connect_timeout(&target, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    io::copy(&mut io::repeat(0).take(length as u64), &mut stream)?;
    stream.shutdown(Shutdown::Write)?;
    let mut answer = [0; 8];
    stream.read_exact(&mut answer)?;
    confirm(answer, length)
}

fn over_udp(target: SocketAddr, length: usize) -> io::Result<()> {
    let socket = udp_towards(target)?;
    // Otherwise the kernel would cut the packet to size, and hide the fault.
    match target {
        SocketAddr::V4(_) => sockopt::set_ip_mtu_discover(&socket, Ipv4PathMtuDiscovery::DO)?,
        SocketAddr::V6(_) => sockopt::set_ipv6_mtu_discover(&socket, Ipv6PathMtuDiscovery::DO)?,
    }
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.send(&vec![0; length])?;
    let mut answer = [0; 8];
    socket.recv(&mut answer)?;
    confirm(answer, length)
}

fn confirm(answer: [u8; 8], length: usize) -> io::Result<()> {
    (answer == receipt(length))
        .then_some(())
        .ok_or(io::ErrorKind::InvalidData.into())
}

fn udp_towards(target: SocketAddr) -> io::Result<UdpSocket> {
    let socket = match target {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
    }?;
    socket.connect(target)?;
    Ok(socket)
}

fn route_mtu(target: SocketAddr) -> io::Result<u32> {
    let socket = udp_towards(target)?;
    Ok(match target {
        SocketAddr::V4(_) => sockopt::ip_mtu(&socket),
        SocketAddr::V6(_) => sockopt::ipv6_mtu(&socket),
    }?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_responder_passes_every_check_and_a_silent_port_none() {
        let bind = || loop {
            let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
            let address = tcp.local_addr().unwrap();
            if let Ok(udp) = UdpSocket::bind(address) {
                break (address, tcp, udp);
            }
        };
        let ((answering, tcp, udp), (silent, _tcp, _udp)) = (bind(), bind());
        thread::spawn(move || serve(&tcp, udp));
        let findings = examine(&[answering, silent], 1);
        assert_eq!(findings.paths, [[0; 4], [TIMED_OUT; 4]]);
        assert!(findings.mtu >= 1280);
    }
}
