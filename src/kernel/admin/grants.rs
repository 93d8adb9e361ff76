//! Minting a grant for the user, once for each retry key.

use crate::kernel::{
    Result, User,
    grants::{self, GrantView, NewGrant},
    mailbox::retry::Retry,
};

impl User {
    pub async fn create_grant(&self, new: NewGrant) -> Result<GrantView> {
        self.create_grant_once(new, None).await
    }

    /// A repeat gets the first grant as it is now. Only its id is kept with the key, not its token.
    pub async fn create_grant_once(&self, new: NewGrant, retry: Option<Retry>) -> Result<GrantView> {
        self.change(move |tx, user| {
            let id = Retry::once(retry.as_ref(), tx, |tx| {
                let (holder, terms) = new.terms(tx.read())?;
                Ok(grants::mint(tx, user, holder, &terms)?.id)
            })?;
            grants::describe_with_token(tx.read(), grants::find(tx.read(), &id)?)
        })
        .await
        .inspect_err(|refusal| self.count_refusal("user", "mint", refusal.code))
    }
}
