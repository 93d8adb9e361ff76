//! The sandbox's name server. It passes no query on.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    rc::Rc,
};

use simple_dns::{
    CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE,
    rdata::{A, RData},
};
use tokio::net::UdpSocket;

use super::gate::Gate;
use crate::{
    model::HostName,
    sandbox::linux::{
        channel::{Channel, Resource},
        netlink::DNS_PORT,
        relay::{self, Listening},
    },
};

const MAX_QUERY_BYTES: usize = 1232;
const TTL_SECONDS: u32 = 30;

pub(super) fn serve(channel: &Channel, gate: &Rc<Gate>) -> io::Result<Listening> {
    let socket = channel.open(Resource::Udp4)?;
    rustix::net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, DNS_PORT)))?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    let socket = Rc::new(UdpSocket::from_std(socket.into())?);
    let (answering, gate) = (Rc::clone(&socket), Rc::clone(gate));
    let receive = async move || {
        let mut query = Vec::with_capacity(MAX_QUERY_BYTES);
        socket.recv_buf_from(&mut query).await.map(|(_, asker)| (query, asker))
    };
    Ok(relay::serve(receive, async move |(query, asker): (Vec<u8>, SocketAddr)| {
        if let Some(answer) = answer(&gate, &query).await {
            let _ = answering.send_to(&answer, asker).await;
        }
    }))
}

/// A name has one IPv4 address and no other record. None for what is not a query.
async fn answer(gate: &Gate, query: &[u8]) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
    let question = query.questions.first()?;
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    if question.qtype == QTYPE::TYPE(TYPE::A) {
        let address = async { gate.address_inside(&HostName::new(&question.qname.to_string())?).await };
        match address.await {
            Some(address) => {
                let record = RData::A(A { address: address.to_bits() });
                reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, record));
            }
            None => *reply.rcode_mut() = RCODE::NameError,
        }
    }
    reply.build_bytes_vec_compressed().ok()
}
