//! What code outside the kernel must not be able to write. Each line that ends in an error's code must get that error, and
//! no other line may get one. This is compiled as a module of the crate, by `tests/core/forbidden.rs` alone.

#![allow(unused)]

use std::sync::Arc;

use crate::{
    kernel::{
        ReadTx, Server, Service, User, WriteTx,
        access::{self, AccessRequest, Actor, Caller, Deliver, Inquiry, Permit},
        admin::{lifecycle, pause},
        audit::By,
        context::threads::{self, OpenThread},
        grants::{self, Terms},
        identity::credentials::{self, ThreadCredential},
        mailbox::{self, Content, holds, runs},
        store::{
            Table,
            tables::{self, GrantRecord, Holder},
        },
    },
    model::{GrantId, Run, Thread, ThreadId},
};

fn name_a_table() {
    let _ = &tables::THREADS; // E0603
    let _ = &tables::GRANTS; // E0603
    let _ = &tables::REVOKED; // E0603
    let _ = &tables::RUNS; // E0603
    let _ = &grants::linked::OUTBOUND; // E0603
    let _ = &access::presented::ORIGINS; // E0603
}

static DECLARED_AGAIN: Table<GrantId, GrantRecord> = Table::new("grants"); // E0624
static DECLARED_AS_ONES_OWN: Table<GrantId, GrantRecord> = Table::outside_kernel("grants"); // E0080

fn change_a_count_of_tasks(tx: &mut WriteTx, grant: &GrantId) {
    let _ = grants::tasks::refund(tx, grant); // E0603
}

fn make_a_permit(deliver: Deliver) {
    let _ = Permit::new(deliver, Default::default()); // E0624
}

fn make_a_user(service: &Arc<Service>) {
    User::authenticated(service); // E0624
}

fn make_a_server() {
    Server::new(); // E0624
}

fn change_a_permit(mut permit: Permit<Deliver>) {
    permit.ceiling = None; // E0594
}

fn use_a_permit_twice<'tx>(tx: &mut WriteTx<'tx>, permit: Permit<'tx, Deliver>) {
    mailbox::admit(tx, permit, Content::new("once"));
    mailbox::admit(tx, permit, Content::new("twice")); // E0382
}

fn keep_a_permit<'tx>(tx: &WriteTx<'tx>, user: &User, to: &ThreadId) -> Permit<'static, Deliver> {
    access::permit_user(tx, user, to, Vec::new()) // lifetime
}

fn deliver_without_a_permit(tx: &mut WriteTx, deliver: Deliver) {
    mailbox::admit(tx, deliver, Content::new("text")); // E0308
}

fn act_as_the_user(
    tx: &mut WriteTx,
    server: Server,
    thread: &mut OpenThread,
    holder: Holder,
    terms: &Terms,
    run: &mut Run,
) {
    grants::mint(tx, &server, holder, terms); // E0308
    access::permit_user(tx, &server, &thread.id, Vec::new()); // E0308
    credentials::replace_thread_token(tx, &server, thread); // E0308
    holds::release(tx, &server, thread, run); // E0308
    lifecycle::remove(tx, &server, &thread.id, &By::User, "why"); // E0308
    thread.edit(&server); // E0308
}

fn call_the_users_methods(service: &Arc<Service>) {
    service.resume(); // E0599
}

fn change_without_a_proof(tx: &mut WriteTx, thread: &Thread, record: GrantRecord) {
    threads::store(tx, thread); // E0603
    grants::revoke(tx, record, &By::User, "why"); // E0603
    pause::pause(tx, &By::User, None); // E0603
}

fn change_a_copy_of_a_thread(tx: &mut WriteTx, thread: &mut Thread) {
    runs::start_next(tx, thread); // E0308
}

fn change_an_open_thread_without_the_user(thread: &mut OpenThread) {
    thread.archived = false; // E0594
}

fn get_a_permit_from_an_inquiry(inquiry: Inquiry, caller: &Caller) {
    Actor::reading(inquiry, caller, None); // E0308
    Actor::reading(inquiry.tx, caller, None); // E0616
}

fn move_the_clock_of_a_real_check(mut tx: ReadTx) {
    tx.now = Default::default(); // E0616
}

fn decide_outside_an_inquiry(tx: ReadTx, request: &AccessRequest) {
    request.decide(tx); // E0624
}
