//! Answers one scrape. systemd starts the program for each connection, so nothing stays resident.

use std::io::{self, BufRead, Write};
use std::net::{Ipv4Addr, SocketAddr};

pub const OWN: &str = "/metrics";
/// The policy controller moves between machines with no hook to tell of it. So every unit offers
/// this path, which passes on the controller's metrics where it runs and is empty elsewhere.
pub const CONTROLLER: &str = "/controller";

const CONTROLLER_PORT: u16 = 9094;

const LONGEST_REQUEST: u64 = 16 << 10;

pub fn serve(
    request: impl BufRead,
    mut client: impl Write,
    metrics: impl FnOnce() -> Result<String, String>,
    scrape: fn(SocketAddr) -> io::Result<Vec<u8>>,
) -> io::Result<()> {
    // The whole request is read, as closing a socket with unread input resets the connection.
    let lines = request.take(LONGEST_REQUEST).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let words = head
        .first()
        .map(|line| Vec::from_iter(line.split([' ', '?']).take(2)));
    let response = match words.as_deref() {
        Some(["GET", OWN]) => match metrics() {
            Ok(text) => response("200 OK", &text),
            Err(cause) => response("503 Service Unavailable", &format!("{cause}\n")),
        },
        Some(["GET", CONTROLLER]) => relay(scrape),
        _ => response("404 Not Found", &format!("Try GET {OWN} or {CONTROLLER}\n")),
    };
    client.write_all(&response)?;
    client.flush()
}

fn response(status: &str, body: &str) -> Vec<u8> {
    let length = body.len();
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    )
    .into()
}

fn relay(scrape: fn(SocketAddr) -> io::Result<Vec<u8>>) -> Vec<u8> {
    let controller = (Ipv4Addr::LOCALHOST, CONTROLLER_PORT).into();
    scrape(controller).unwrap_or_else(|error| match error.kind() {
        io::ErrorKind::ConnectionRefused => response("200 OK", ""),
        _ => response("502 Bad Gateway", &format!("{controller}: {error}\n")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status_for(request: &[u8]) -> String {
        let mut response = Vec::new();
        let metrics = || Err("no hook has run".into());
        serve(request, &mut response, metrics, |_| Ok(Vec::new())).unwrap();
        String::from_utf8(response).unwrap()[9..12].into()
    }

    #[test]
    fn missing_metrics_are_a_failed_scrape_and_anything_else_is_not_found() {
        assert_eq!(
            status_for(b"GET /metrics?x=1 HTTP/1.1\r\nHost: a\r\n\r\n"),
            "503"
        );
        for request in [
            &b""[..],
            b"\xff\n",
            b"GET / HTTP/1.1\r\n\r\n",
            b"POST /metrics HTTP/1.1\r\n\r\n",
        ] {
            assert_eq!(status_for(request), "404");
        }
    }
}
