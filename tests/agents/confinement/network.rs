//! Ports and sockets. Every one of them is the test's own. `tests/network` has other machines.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
};

use super::*;

/// A port on which `greeting` is sent to whoever connects.
fn greeter(greeting: &'static str) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut it| drop(it.write_all(greeting.as_bytes())))
    });
    port
}

fn hears(port: u16, greeting: &str) -> String {
    format!("bash -c 'cat </dev/tcp/localhost/{port}' | grep {greeting}")
}

/// Listens on `port`, or on a free one for 0, writes the port to the file `port`, and greets.
fn dev_server(port: u16) -> String {
    format!(
        r#"perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(Listen => 5, ReuseAddr => 1, LocalAddr => "127.0.0.1", LocalPort => {port}) or die; open F, ">new"; print F $s->sockport; close F; rename "new", "port"; while ($c = $s->accept) {{ print $c "preview"; close $c }}'"#
    )
}

#[test]
fn loopback_has_hallpass_the_projects_ports_and_the_proxy_and_nothing_else() {
    let (database, allowed, proxy) = (greeter("database"), greeter("allowed"), greeter("proxy"));
    for confined in [false, true] {
        let a = Account::with(confined, setup("", "").env("HTTPS_PROXY", format!("http://localhost:{proxy}")));
        a.only_unconfined_can(&[&hears(database, "database"), &hears(allowed, "allowed")]);
        assert!(a.can(&hears(proxy, "proxy")));
        assert!(a.can(&format!("curl -fsS {}/healthz", a.s.url())));
        a.allow(json!({"localPorts": [allowed]}));
        assert!(a.can(&hears(allowed, "allowed")));
        a.only_unconfined_can(&[&hears(database, "database")]);
    }
}

#[test]
fn the_users_sockets_cannot_be_reached() {
    for a in Account::both() {
        let (path, name) = (a.home.join("multiplexer"), a.s.environment_id());
        let _by_path = UnixListener::bind(&path).unwrap();
        let _by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let connect = |address: &str| {
            format!(
                r#"perl -MSocket -e 'socket S, AF_UNIX, SOCK_STREAM, 0; connect S, pack("S", AF_UNIX) . "{address}" or die'"#
            )
        };
        a.only_unconfined_can(&[&connect(path.to_str().unwrap()), &connect(&format!(r"\0{name}"))]);
    }
}

#[test]
fn an_agents_server_is_open_to_the_user_and_to_its_own_project_alone() {
    for a in Account::both() {
        a.add_thread("neighbour", "api");
        a.add_thread("stranger", "web");
        a.s.say("worker", &format!("Run {}", dev_server(0)));
        let port: u16 = eventually("the server listens", || fs::read_to_string(a.api.join("port")).ok()?.parse().ok());
        let mut page = String::new();
        eventually("the user connects", || TcpStream::connect(("127.0.0.1", port)).ok())
            .read_to_string(&mut page)
            .unwrap();
        assert_eq!(page, "preview");
        assert!(a.thread_can("neighbour", &hears(port, "preview")));
        assert_eq!(a.thread_can("stranger", &hears(port, "preview")), !a.confined);
    }
}

#[test]
fn a_joined_agent_cannot_take_the_servers_port_while_it_restarts() {
    for a in Account::both() {
        let script =
            format!("touch started; until [ -e go ]; do sleep 0.02; done; timeout 1 {}", dev_server(a.s.port()));
        let mut join = a.hallpass(&["join", "mine", "--", "sh", "-c", &script]);
        let joined = background(move || run(&mut join, ""));
        until_exists(a.api.join("started"));
        a.s.crash();
        put(&a.api.join("go"), "");
        joined.join();
        assert_eq!(a.api.join("port").exists(), !a.confined);
    }
}
