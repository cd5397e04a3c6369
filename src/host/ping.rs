//! ICMP echoes, from this machine or from inside one of its pods.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};
use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

pub const PATIENCE: Duration = Duration::from_secs(1);
/// Where containerd and Docker keep the network namespaces of pods.
const NAMESPACES: [&str; 2] = ["/run/netns", "/run/docker/netns"];
const ICMP_HEADER: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Ping {
    pub to: IpAddr,
    /// Of the whole IP packet, which is never fragmented.
    pub size: u32,
    pub ttl: u8,
}

impl Ping {
    /// One that fits any link and outlasts any path.
    pub fn small(to: IpAddr) -> Self {
        Self {
            to,
            size: 64,
            ttl: 64,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Echo,
    /// Its TTL ran out at this address.
    Expired(IpAddr),
    /// This machine or a router said that the packet is too large.
    TooLarge,
    /// This machine or a router would not pass it on, in these words.
    Refused(String),
    Silence,
}

/// What differs between ICMP and ICMPv6.
struct Protocol {
    family: AddressFamily,
    number: rustix::net::Protocol,
    ip_header: usize,
    request: u8,
    reply: u8,
    unreachable: u8,
    expired: u8,
    /// The type and the code.
    too_large: [u8; 2],
}

const V4: Protocol = Protocol {
    family: AddressFamily::INET,
    number: ipproto::ICMP,
    ip_header: 20,
    request: 8,
    reply: 0,
    unreachable: 3,
    expired: 11,
    too_large: [3, 4],
};

const V6: Protocol = Protocol {
    family: AddressFamily::INET6,
    number: ipproto::ICMPV6,
    ip_header: 40,
    request: 128,
    reply: 129,
    unreachable: 1,
    expired: 3,
    too_large: [2, 0],
};

/// Sends all at once. They are of one family, which is that of `pod` too.
pub fn send(pod: Option<IpAddr>, pings: &[Ping]) -> io::Result<Vec<Answer>> {
    let is_v4 = pings.iter().all(|ping| ping.to.is_ipv4());
    let protocol = if is_v4 { &V4 } else { &V6 };
    let socket = pod.map_or_else(|| protocol.open(), |pod| protocol.open_in_pod(pod))?;
    let id = uuid::Uuid::new_v4().as_fields().1;
    let start = |(number, ping)| match protocol.send(&socket, id, number, ping) {
        Ok(()) => Answer::Silence,
        Err(error) if Errno::from_io_error(&error) == Some(Errno::MSGSIZE) => Answer::TooLarge,
        Err(error) => Answer::Refused(error.to_string()),
    };
    let mut answers = Vec::from_iter((0..).zip(pings).map(start));

    let (began, mut packet) = (Instant::now(), [0; 256]);
    while answers.contains(&Answer::Silence)
        && let Some(left) = PATIENCE.checked_sub(began.elapsed())
    {
        socket.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
        let (length, from) = match socket.recv_from(&mut packet) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            received => received?,
        };
        if let Some((number, answer)) = protocol.read(&packet[..length], from.ip(), id)
            && let Some(place) = answers.get_mut(usize::from(number))
        {
            *place = answer;
        }
    }
    Ok(answers)
}

impl Protocol {
    /// A raw socket takes the same calls as one for UDP.
    fn open(&self) -> io::Result<UdpSocket> {
        let (kind, flags) = (SocketType::RAW, SocketFlags::CLOEXEC);
        let socket = rustix::net::socket_with(self.family, kind, flags, Some(self.number))?;
        match self.family {
            AddressFamily::INET => sockopt::set_ip_mtu_discover(&socket, Ipv4PathMtuDiscovery::DO),
            _ => sockopt::set_ipv6_mtu_discover(&socket, Ipv6PathMtuDiscovery::DO),
        }?;
        Ok(socket.into())
    }

    /// A socket stays in the namespace that it was made in, so only a thread need enter that.
    fn open_in_pod(&self, pod: IpAddr) -> io::Result<UdpSocket> {
        let open_in = |namespace: fs::DirEntry| {
            let namespace = File::open(namespace.path()).ok()?;
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).ok()?;
            let own = if_addrs::get_if_addrs().ok()?;
            own.iter().any(|own| own.ip() == pod).then(|| self.open())
        };
        let folders = NAMESPACES.iter().flat_map(fs::read_dir);
        let search = || folders.flatten().flatten().find_map(open_in);
        let found = thread::scope(|scope| scope.spawn(search).join().ok().flatten());
        found.unwrap_or_else(|| Err(io::Error::other(format!("no namespace here has {pod}"))))
    }

    fn send(&self, socket: &UdpSocket, id: u16, number: u16, ping: &Ping) -> io::Result<()> {
        let length = (ping.size as usize).saturating_sub(self.ip_header);
        let mut message = [
            [self.request, 0],
            [0; 2],
            id.to_be_bytes(),
            number.to_be_bytes(),
        ]
        .concat();
        // The padding is zeros, which add nothing. For ICMPv6 the kernel replaces the sum.
        let sum = checksum(&message);
        message.splice(2..4, sum.to_be_bytes());
        message.resize(length.max(ICMP_HEADER), 0);
        match self.family {
            AddressFamily::INET => socket.set_ttl(ping.ttl.into())?,
            _ => sockopt::set_ipv6_unicast_hops(socket, Some(ping.ttl))?,
        }
        socket.send_to(&message, (ping.to, 0)).map(drop)
    }

    /// The number of the ping that a packet answers, and how. `None` if it is about another's.
    fn read(&self, packet: &[u8], from: IpAddr, id: u16) -> Option<(u16, Answer)> {
        // Only IPv4's raw sockets are given the IP header.
        let message = packet.get(if from.is_ipv4() { self.ip_header } else { 0 }..)?;
        let answer = match *message.first_chunk()? {
            [kind, _] if kind == self.reply => Answer::Echo,
            [kind, _] if kind == self.expired => Answer::Expired(from),
            both if both == self.too_large => Answer::TooLarge,
            [kind, _] if kind == self.unreachable => {
                Answer::Refused(format!("{from} says that it is unreachable"))
            }
            _ => return None,
        };
        // An error quotes the packet that it is about.
        let echo = match answer {
            Answer::Echo => message,
            _ => message.get(ICMP_HEADER + self.ip_header..)?,
        };
        let [.., a, b, c, d] = *echo.first_chunk::<ICMP_HEADER>()?;
        (u16::from_be_bytes([a, b]) == id).then(|| (u16::from_be_bytes([c, d]), answer))
    }
}

/// RFC 1071.
fn checksum(bytes: &[u8]) -> u16 {
    let words = bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes);
    !words.fold(0, |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ECHO: [u8; 8] = [8, 0, 0, 0, 0xab, 0xcd, 0, 5];

    #[test]
    fn the_checksum_is_that_of_the_rfcs_example() {
        assert_eq!(checksum(&[0, 1, 0xf2, 3, 0xf4, 0xf5, 0xf6, 0xf7]), !0xddf2);
    }

    #[test]
    fn an_error_is_matched_by_the_echo_that_it_quotes() {
        let router = IpAddr::from([10, 0, 0, 1]);
        let error = |kind, code| {
            [
                &[0; 20],
                &[kind, code, 0, 0, 0, 0, 0, 0][..],
                &[0; 20],
                &ECHO,
            ]
            .concat()
        };
        let read = |packet: &[u8], id| V4.read(packet, router, id);
        assert_eq!(
            read(&error(11, 0), 0xabcd),
            Some((5, Answer::Expired(router)))
        );
        assert_eq!(read(&error(3, 4), 0xabcd), Some((5, Answer::TooLarge)));
        assert_eq!(read(&error(11, 0), 0xabce), None);
        assert_eq!(read(&error(11, 0)[..50], 0xabcd), None);
        assert_eq!(read(&[&[0; 20], &ECHO[..]].concat(), 0xabcd), None);
    }

    #[test]
    fn an_ipv6_reply_comes_without_its_ip_header() {
        let reply = [129, 0, 0, 0, 0xab, 0xcd, 0, 5];
        let from = "fd00::1".parse().unwrap();
        assert_eq!(V6.read(&reply, from, 0xabcd), Some((5, Answer::Echo)));
    }
}
