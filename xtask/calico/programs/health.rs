//! An HTTP endpoint whose answers are only a status.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

pub const OK: &str = "200 OK";
pub const NOT_FOUND: &str = "404 Not Found";
pub const UNAVAILABLE: &str = "503 Service Unavailable";

/// Gives the status of a path.
type Judge = fn(&str) -> &'static str;

/// Answers from a thread of its own.
pub fn serve(address: &str, judge: Judge) -> io::Result<()> {
    let listener = TcpListener::bind(address)?;
    thread::spawn(move || {
        for client in listener.incoming() {
            if let Err(error) = client.and_then(|client| answer(client, judge)) {
                eprintln!("health endpoint: {error}");
            }
        }
    });
    Ok(())
}

fn answer(mut client: TcpStream, judge: Judge) -> io::Result<()> {
    client.set_read_timeout(Some(Duration::from_secs(2)))?;
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let path = head.first().and_then(|line| line.split(' ').nth(1));
    let status = judge(path.unwrap_or_default());
    let response = format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
    client.write_all(response.as_bytes())
}
