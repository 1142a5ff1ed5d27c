//! A loopback HTTP server whose replies a test decides.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

#[derive(Clone)]
pub struct Request {
    pub path: String,
    pub range: Option<(usize, usize)>,
    pub authorization: Option<String>,
    /// How many came before it.
    pub number: usize,
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<String>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    pub fn with(mut self, header: impl Into<String>) -> Self {
        self.headers.push(header.into());
        self
    }

    /// What a well-behaved server answers.
    pub fn ranged(request: &Request, file: &[u8]) -> Self {
        let (first, last) = request.range.unwrap();
        let last = last.min(file.len() - 1);
        Self::new(206, &file[first..=last])
            .with(format!("Content-Range: bytes {first}-{last}/{}", file.len()))
    }
}

pub struct Server {
    pub url: String,
    /// Each request, with the bytes of its reply.
    log: Arc<Mutex<Vec<(Request, usize)>>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), log: Arc::default() };
        let log = server.log.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let request = read_request(&stream, log.lock().unwrap().len());
                let Reply { status, mut headers, body } = answer(&request);
                log.lock().unwrap().push((request, body.len()));
                headers.extend([format!("Content-Length: {}", body.len()), "Connection: close".into()]);
                // The client may hang up on a reply that it does not want.
                _ = stream.write_all(
                    &[format!("HTTP/1.1 {status} X\r\n{}\r\n\r\n", headers.join("\r\n")).as_bytes(), &body]
                        .concat(),
                );
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.log.lock().unwrap().iter().map(|(request, _)| request.clone()).collect()
    }

    pub fn bytes_sent(&self) -> usize {
        self.log.lock().unwrap().iter().map(|(_, bytes)| bytes).sum()
    }
}

/// A SOCKS5 proxy that leads to `server`, whatever it is asked for. Returns its URL and its count of connections.
pub fn socks_proxy_to(server: &Server) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("socks5://{}", listener.local_addr().unwrap());
    let target = server.url.trim_start_matches("http://").to_owned();
    let connections = Arc::new(AtomicUsize::new(0));
    let counted = connections.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            counted.fetch_add(1, Ordering::Relaxed);
            // The greeting and the request each come in one write, and each is granted.
            for grant in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
                assert!(client.read(&mut [0; 512]).unwrap() > 0);
                client.write_all(grant).unwrap();
            }
            let mut upstream = TcpStream::connect(&target).unwrap();
            let (mut from, mut to) = (client.try_clone().unwrap(), upstream.try_clone().unwrap());
            std::thread::spawn(move || io::copy(&mut from, &mut to));
            _ = io::copy(&mut upstream, &mut client);
        }
    });
    (url, connections)
}

fn read_request(stream: &TcpStream, number: usize) -> Request {
    let lines: Vec<String> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        lines
            .iter()
            .filter_map(|line| line.split_once(": "))
            .find(|header| header.0.eq_ignore_ascii_case(name))
            .map(|header| header.1)
    };
    let bounds = header("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
    Request {
        path: lines[0].split(' ').nth(1).unwrap().into(),
        range: bounds.map(|(first, last)| (first.parse().unwrap(), last.parse().unwrap())),
        authorization: header("authorization").map(Into::into),
        number,
    }
}
