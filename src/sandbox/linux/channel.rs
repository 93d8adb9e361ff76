//! The socket between the supervisor and `init`. The supervisor asks, and `init` answers.
//!
//! Only commands' standard streams and the path of `/dev/fuse` are ever passed in. A socket of the outside network could be connected anew to
//! any address.

use std::{
    ffi::OsString,
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::probe::Probe;

const MAX_DESCRIPTORS: usize = 3;
const MAX_MESSAGE_BYTES: u32 = 16 << 20;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Probe(Box<Probe>),
    /// The answer carries the descriptor.
    Open(Resource),
    /// Carries the command's standard input, output and error.
    Start(Start),
    /// As `Start`, for a helper that runs beside the command.
    Run(Start),
    /// Carries the FUSE device. The answer carries the descriptor through which the folder is served.
    MountFilter {
        folder: PathBuf,
        is_writable: bool,
    },
    /// `around` is the mount that `path` lies in.
    MakeReadOnly {
        path: PathBuf,
        around: PathBuf,
    },
    /// Mounts the sandbox's `resolv.conf` again, if it has fallen off.
    CoverResolvConf,
    /// Sends this signal to the command's process group.
    Signal(i32),
    /// Sends SIGTERM to every process.
    Terminate,
}

/// Something that belongs to the namespaces of the process that opens it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Resource {
    Tcp4,
    Tcp6,
    Udp4,
    RouteNetlink,
    FilterNetlink,
    SocketsNetlink,
    /// Announces each listen(2) of the processes that `init` starts from then on.
    Listens,
    /// The folder `/proc`.
    Processes,
    /// The master side of a new pseudoterminal, which becomes the sandbox's controlling terminal.
    Terminal,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    pub command: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub folder: PathBuf,
}

/// What `init` reports unasked, as a line of JSON on its standard output.
#[derive(Serialize, Deserialize)]
pub(super) enum Event {
    /// The command has been stopped, as by Ctrl-Z.
    Suspended,
    Exited(u8),
}

pub(super) type Answer = Result<(), String>;

pub(super) struct Channel {
    socket: UnixStream,
    /// Held from a request until its answer.
    asking: parking_lot::Mutex<()>,
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, asking: parking_lot::Mutex::new(()) }
    }

    pub fn ask(&self, request: &Request, descriptors: &[BorrowedFd]) -> io::Result<Vec<OwnedFd>> {
        let _only_one = self.asking.lock();
        self.send(request, descriptors)?;
        let (answer, descriptors) = self.receive::<Answer>()?;
        answer.map(|()| descriptors).map_err(io::Error::other)
    }

    /// Makes `init` exit, upon which the kernel kills every process in the sandbox.
    pub fn close(&self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }

    pub fn open(&self, resource: Resource) -> io::Result<OwnedFd> {
        self.ask(&Request::Open(resource), &[])?.pop().ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    /// A message is its length, with the descriptors, and then JSON.
    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let length = u32::try_from(body.len()).map_err(io::Error::other)?.to_ne_bytes();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(descriptors));
        rustix::io::retry_on_intr(|| {
            rustix::net::sendmsg(&self.socket, &[IoSlice::new(&length)], &mut control, SendFlags::NOSIGNAL)
        })?;
        (&self.socket).write_all(&body)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
        let received = rustix::io::retry_on_intr(|| {
            rustix::net::recvmsg(&self.socket, &mut [IoSliceMut::new(&mut length)], &mut control, flags)
        })?;
        if received.bytes < length.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(passed) = message {
                descriptors.extend(passed);
            }
        }
        let mut body = Vec::new();
        (&self.socket).take(u32::from_ne_bytes(length).min(MAX_MESSAGE_BYTES).into()).read_to_end(&mut body)?;
        Ok((serde_json::from_slice(&body)?, descriptors))
    }
}
