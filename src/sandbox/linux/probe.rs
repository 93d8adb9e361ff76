//! Tries from inside what a confined command must not be able to do, before the command starts.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{self, UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rustix::fs::StatVfsMountFlags;
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use super::{bwrap, mounting};
use crate::{
    model::random_suffix,
    sandbox::{dir::open_without_links, mounts::Mount, plan::Plan, stamp::FileId},
};

const NAMESPACES: [&str; 4] = ["/proc/self/ns/ipc", "/proc/self/ns/mnt", "/proc/self/ns/net", "/proc/self/ns/pid"];

#[derive(Serialize, Deserialize)]
struct Mounted {
    path: PathBuf,
    id: FileId,
    read_only: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Probe {
    /// bubblewrap follows links, so an agent that swapped one in at the right moment would get another folder mounted.
    mounted: Vec<Mounted>,
    forbidden: Vec<(PathBuf, FileId)>,
    decoy_address: SocketAddr,
    decoy_name: String,
    has_setfcap: bool,
}

/// A loopback port and an abstract socket that listen outside while the probe runs.
pub(super) struct Decoys {
    _port: TcpListener,
    _socket: UnixListener,
}

impl Probe {
    /// Runs outside. `other_projects` are the folders of the projects that must not be visible.
    pub fn prepare(plan: &Plan, other_projects: Vec<PathBuf>) -> Result<(Self, Decoys)> {
        let mut mounted = Vec::new();
        let mut forbidden = vec![plan.home.clone(), plan.data_dir.clone(), plan.folders.root().into()];
        forbidden.extend(NAMESPACES.map(PathBuf::from).into_iter().chain(other_projects));
        for (path, mount) in plan.mounts.iter() {
            let Some(source) = mount.source(path) else { continue };
            let read_only = matches!(mount, Mount::Read | Mount::Substitute(_));
            let file = open_without_links(source).with_context(|| format!("{} has changed", source.display()))?;
            mounted.push(Mounted { path: path.into(), id: FileId::new(&file.metadata()?), read_only });
        }
        let is_covered =
            |path, mount: &Mount| *mount == Mount::Hidden || matches!(mount, Mount::Private(own) if own != path);
        let covered = plan.mounts.iter().filter(|(path, mount)| is_covered(*path, mount));
        forbidden.extend(covered.map(|(path, _)| path.into()));
        let forbidden = forbidden.into_iter().filter_map(|path| FileId::at(&path).map(|id| (path, id))).collect();

        let (port, decoy_name) =
            (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, format!("hallpass-{}", random_suffix()));
        let socket = UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(&decoy_name)?)?;
        let probe = Self {
            mounted,
            forbidden,
            decoy_address: port.local_addr()?,
            decoy_name,
            has_setfcap: bwrap::needs_setfcap(plan),
        };
        Ok((probe, Decoys { _port: port, _socket: socket }))
    }

    /// Runs inside.
    pub fn run(&self) -> Result<()> {
        for (path, id) in &self.forbidden {
            ensure!(FileId::at(path) != Some(*id), "{} is visible", path.display());
        }
        for Mounted { path, id, read_only } in &self.mounted {
            ensure!(FileId::at(path) == Some(*id), "{} changed while it was mounted", path.display());
            let is_read_only = rustix::fs::statvfs(path)?.f_flag.contains(StatVfsMountFlags::RDONLY);
            ensure!(is_read_only || !read_only, "{} can be written", path.display());
        }
        ensure!(TcpStream::connect(self.decoy_address).is_err(), "this machine's loopback ports can be reached");
        let decoy = net::SocketAddr::from_abstract_name(&self.decoy_name)?;
        ensure!(UnixStream::connect_addr(&decoy).is_err(), "this machine's abstract sockets can be reached");
        ensure!(fs::read_link("/proc/self")? == Path::new("1"), "your processes are visible");
        let kernel_setting = rustix::fs::access("/proc/sys/kernel/core_pattern", rustix::fs::Access::WRITE_OK);
        ensure!(kernel_setting.is_err(), "the kernel's settings can be written");
        ensure!(File::open("/dev/tty").is_err(), "your terminal can be opened");
        let own = rustix::thread::capabilities(None)?;
        let is_wanted = |capability: &CapabilitySet| self.has_setfcap && *capability == CapabilitySet::SETFCAP;
        let passes_none_on = own.inheritable.is_empty() && mounting::bounding_set().iter().all(is_wanted);
        ensure!(own.permitted.is_empty() || passes_none_on, "its processes have capabilities");
        ensure!(rustix::thread::no_new_privs()?, "its processes can gain privileges");
        Ok(())
    }
}
