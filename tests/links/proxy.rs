//! A proxy that ends TLS with the destination's own key, so that a test can read, lose and rewrite what crosses a link.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread::spawn,
};

use rustls::{ServerConfig, ServerConnection, StreamOwned, crypto::CryptoProvider, pki_types::PrivatePkcs8KeyDer};

use super::*;

type Rewrite = Arc<dyn Fn(&str, &mut Response) + Send + Sync>;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Network {
    #[default]
    Up,
    /// No request gets through, and no connection is made.
    Down,
    /// Calls are carried out, but their answers are lost.
    LosesAnswers,
    /// Requests are taken and never answered.
    Silent,
}

#[derive(Default)]
struct State {
    network: Network,
    rewrite: Option<Rewrite>,
    /// Each request that was passed on, with the number of its connection.
    seen: Vec<(usize, Request)>,
    open: Vec<TcpStream>,
}

#[derive(Clone)]
pub struct Proxy {
    pub address: String,
    /// The destination's link listener.
    pub upstream: Endpoint,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn before(server: &Server) -> Self {
        let pkcs8 = hex::decode("302e020100300506032b657004220420").unwrap();
        let key = PrivatePkcs8KeyDer::from([pkcs8, server.identity().into()].concat());
        let pair = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&key, &rcgen::PKCS_ED25519).unwrap();
        let certificate = rcgen::CertificateParams::default().self_signed(&pair).unwrap().der().clone();
        let provider = Arc::clone(CryptoProvider::get_default().unwrap());
        let tls = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let tls = tls.with_no_client_auth().with_single_cert(vec![certificate], key.into());
        let (tls, listener) = (Arc::new(tls.unwrap()), TcpListener::bind("127.0.0.1:0").unwrap());
        let address = format!("{}/hall", listener.local_addr().unwrap());
        let proxy = Self { address, upstream: Endpoint::default(), state: Arc::default() };
        proxy.upstream.move_to(&server.link_url());
        let own = proxy.clone();
        spawn(move || {
            for (number, stream) in listener.incoming().flatten().enumerate() {
                let mut state = own.state.lock().unwrap();
                if state.network != Network::Down {
                    state.open.push(stream.try_clone().unwrap());
                    let (own, tls) = (own.clone(), ServerConnection::new(Arc::clone(&tls)).unwrap());
                    spawn(move || {
                        let mut stream = BufReader::new(StreamOwned::new(tls, stream));
                        while own.relay(number, &mut stream).is_some() {}
                        let _ = stream.get_ref().sock.shutdown(std::net::Shutdown::Both);
                    });
                }
            }
        });
        proxy
    }

    fn relay(&self, number: usize, stream: &mut BufReader<impl Read + Write>) -> Option<()> {
        let head: Vec<_> = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let path = head.first()?.split(' ').nth(1)?;
        let mut request = self.upstream.request("POST", path.strip_prefix("/hall").unwrap_or(path));
        for (name, value) in head[1..].iter().filter_map(|line| line.split_once(": ")) {
            request = request.header(name, value);
        }
        let mut body = vec![0; request.headers.remove("content-length")?.to_str().ok()?.parse().ok()?];
        stream.read_exact(&mut body).ok()?;
        request.body = Some(body);
        let route = path.rsplit('/').next()?;
        match self.network() {
            Network::Down => return None,
            Network::Silent => return Some(()),
            _ => self.state.lock().unwrap().seen.push((number, request.clone())),
        }
        let mut response = request.try_send().ok()?;
        // A 401 that tells the epoch must get through: that call was not carried out.
        if self.network() == Network::LosesAnswers && route == "call" && response.status == 200 {
            return None;
        }
        let rewrite = self.state.lock().unwrap().rewrite.clone();
        rewrite.inspect(|rewrite| rewrite(route, &mut response));
        let mut answer = format!("HTTP/1.1 {} -\r\ncontent-length: {}\r\n", response.status, response.text.len());
        for name in ["hallpass-epoch", "location"].into_iter().filter(|&name| response.headers.contains_key(name)) {
            answer += &format!("{name}: {}\r\n", response.header(name));
        }
        stream.get_mut().write_all(format!("{answer}\r\n{}", response.text).as_bytes()).ok()
    }

    fn network(&self) -> Network {
        self.state.lock().unwrap().network
    }

    pub fn set(&self, network: Network) {
        let mut state = self.state.lock().unwrap();
        state.network = network;
        if network == Network::Down {
            state.open.drain(..).for_each(|stream| drop(stream.shutdown(std::net::Shutdown::Both)));
        }
    }

    /// Changes every answer from now on. `change` gets the route.
    pub fn rewrite(&self, change: impl Fn(&str, &mut Response) + Send + Sync + 'static) {
        self.state.lock().unwrap().rewrite = Some(Arc::new(change));
    }

    /// Changes the JSON of every good answer on `route`.
    pub fn rewrite_json(&self, route: &'static str, change: impl Fn(&mut Value) + Send + Sync + 'static) {
        self.rewrite(move |found, response| {
            if found == route && response.status == 200 {
                let mut body = response.json();
                change(&mut body);
                response.text = body.to_string();
            }
        });
    }

    /// The tool calls that crossed, each with the number of its connection.
    pub fn calls(&self) -> Vec<(usize, Request)> {
        self.state.lock().unwrap().seen.iter().filter(|(_, request)| request.url.ends_with("/call")).cloned().collect()
    }

    pub fn last_call(&self) -> Request {
        self.calls().pop().unwrap().1
    }
}
