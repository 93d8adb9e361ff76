//! Learns when a process in the sandbox calls listen(2). The kernel announces that only through seccomp_unotify(2).
//!
//! Every call is let through unchanged, so nothing here decides what an agent may do.

#![allow(unsafe_code, reason = "neither rustix nor nix has these three calls, and libseccomp would need its C headers")]

use std::{
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    sync::Arc,
    thread,
};

use nix::libc::{self, seccomp_data, seccomp_notif, seccomp_notif_resp, sock_filter, sock_fprog};
use rustix::event::{PollFd, PollFlags};
use tokio::sync::Notify;

/// Runs in `init`. Each listen(2) of its later children waits for an answer on the result.
pub(super) fn intercept() -> io::Result<OwnedFd> {
    let step = |code: u32, skip_unless_equal, k| sock_filter { code: code as u16, jt: 0, jf: skip_unless_equal, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, std::mem::offset_of!(seccomp_data, nr) as u32),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_listen as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_USER_NOTIF),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // Without the second flag, older kernels slow down every process that has a filter.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: `program` and `steps` outlive the call, which copies them. What it returns is a new descriptor.
    unsafe {
        match libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) {
            -1 => Err(io::Error::last_os_error()),
            listener => Ok(OwnedFd::from_raw_fd(listener as i32)),
        }
    }
}

/// Runs in the supervisor, on a thread that waits for nothing else. It notifies `called` after each call.
pub(super) fn answer(listener: OwnedFd, called: Arc<Notify>) -> io::Result<()> {
    let answer_all = move || {
        loop {
            let mut waiting = [PollFd::new(&listener, PollFlags::IN)];
            let polled = rustix::io::retry_on_intr(|| rustix::event::poll(&mut waiting, None));
            if polled.is_err() || waiting[0].revents().contains(PollFlags::HUP) {
                return;
            }
            let data = seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
            let mut call = seccomp_notif { id: 0, pid: 0, flags: 0, data };
            // SAFETY: each request takes a pointer to the type that it is given, which outlives the call.
            unsafe {
                // Either fails only if the caller has been killed meanwhile.
                if libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) == 0 {
                    let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
                    let mut go_on = seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
                    libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut go_on);
                }
            }
            called.notify_one();
        }
    };
    thread::Builder::new().spawn(answer_all).map(drop)
}
