//! An invite lasts ten minutes.

use super::*;
use crate::{grant::RootKey, kernel::links::protocol::Redeem};

#[tokio::test]
async fn an_invite_expires() {
    let rig = Rig::new(10).await;
    rig.thread("worker", "api").await;
    rig.service.link_listener.get_or_init(|| Some("vm.example:7278".into()));
    for (seconds, source, wanted) in [(599, "env_early", "allowed"), (600, "env_late", "forbidden")] {
        let (invite, _) = rig.service.invite(parsed(json!({"targetProjectIds": ["api"]}))).await.unwrap();
        rig.pass(seconds);
        let redeem = Redeem { secret: invite.secret.expose_secret().into(), key: RootKey::generate(0).public() };
        assert_eq!(code(&rig.service.redeem(parsed(source), redeem).await), wanted);
    }
}
