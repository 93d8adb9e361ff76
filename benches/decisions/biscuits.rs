//! The same token, decided by hallpass and by biscuit-auth alone.

use std::time::{Duration, SystemTime};

use biscuit_auth::{
    Algorithm, AuthorizerBuilder, AuthorizerLimits, Biscuit,
    builder::{Fact, Policy, Term},
};
use hallpass::{
    grant::{Call, Keyring, LookupError, RevocationId, RevocationList, RootKey, Scope, Token, Verifier},
    model::{Address, GrantId, Modes, Timestamp},
};

use super::case::{Engine, LIFE_SECONDS, Question, Revocations, Terms};

fn address(environment: &str, thread: &str) -> Address {
    Address::new(environment.parse().unwrap(), thread.parse().unwrap())
}

fn modes(runtime: &str, interaction: &str) -> Modes {
    Modes::new(runtime.parse().unwrap(), interaction.parse().unwrap())
}

/// Each block after the first repeats the terms.
fn mint(key: &RootKey, terms: &Terms) -> Token {
    let (source, projects) = (address(terms.source_environment, terms.thread), terms.projects.iter());
    let scope = Scope::for_environment(
        &source.environment,
        &terms.environment.parse().unwrap(),
        projects.map(|id| id.parse().unwrap()),
    )
    .with_source_thread(&source.thread)
    .with_ceiling(modes(terms.runtime_modes.last().unwrap(), terms.interaction_modes.last().unwrap()))
    .with_operations(terms.operations.iter().map(|it| it.parse().unwrap()))
    .with_expiry(Timestamp::now() + Duration::from_secs(LIFE_SECONDS));
    let first = key.mint(&GrantId::generate(), &scope).unwrap();
    (1..terms.blocks).fold(first, |token, _| token.attenuate(&scope).unwrap())
}

impl RevocationList for Revocations {
    fn is_revoked(&self, id: &RevocationId) -> Result<bool, LookupError> {
        Ok(self.has(id.as_bytes()))
    }
}

/// It starts from the token's text on every call, so finding it in the cache is timed too.
pub struct Hallpass {
    key: RootKey,
    verifier: Verifier,
    tokens: Vec<String>,
    revoked: Revocations,
}

impl Hallpass {
    pub fn new() -> Self {
        let key = RootKey::generate(1);
        let verifier = Verifier::new(Keyring::default().with(1, key.public()));
        Self { key, verifier, tokens: Vec::new(), revoked: Revocations::new() }
    }
}

impl Engine for Hallpass {
    fn name(&self) -> &'static str {
        "hallpass"
    }

    fn issue(&mut self, terms: &Terms) -> usize {
        self.tokens.push(mint(&self.key, terms).expose().into());
        self.tokens.len() - 1
    }

    fn revoke(&mut self, grant: usize) {
        let verified = self.verifier.verify(&self.tokens[grant].parse().unwrap()).unwrap();
        self.revoked.add(verified.revocation_ids()[0].as_bytes());
    }

    fn decide(&self, grant: usize, _: usize, asked: &Question) -> bool {
        let (source, modes) =
            (address(asked.source_environment, asked.thread), modes(asked.runtime_mode, asked.interaction_mode));
        let (operation, project) = (asked.operation.parse().unwrap(), asked.project.parse().unwrap());
        let call = Call::new(asked.environment.parse().unwrap(), source, operation, project, modes);
        let verified = self.verifier.verify(&self.tokens[grant].parse().unwrap()).unwrap();
        verified.decide(&call, &self.revoked, Timestamp::now()).is_ok()
    }
}

/// It parses, verifies and authorizes on every call.
pub struct Stock {
    key: RootKey,
    public: biscuit_auth::PublicKey,
    policy: Policy,
    tokens: Vec<Token>,
    revoked: Revocations,
}

impl Stock {
    pub fn new() -> Self {
        let key = RootKey::generate(1);
        let public = biscuit_auth::PublicKey::from_bytes(key.public().as_bytes(), Algorithm::Ed25519).unwrap();
        Self { key, public, policy: "allow if true".parse().unwrap(), tokens: Vec::new(), revoked: Revocations::new() }
    }

    fn parse(&self, grant: usize) -> Biscuit {
        Biscuit::from_base64(self.tokens[grant].expose(), self.public).unwrap()
    }
}

impl Engine for Stock {
    fn name(&self) -> &'static str {
        "stock biscuit-auth"
    }

    fn issue(&mut self, terms: &Terms) -> usize {
        self.tokens.push(mint(&self.key, terms));
        self.tokens.len() - 1
    }

    fn revoke(&mut self, grant: usize) {
        self.revoked.add(&self.parse(grant).revocation_identifiers()[0]);
    }

    fn decide(&self, grant: usize, _: usize, asked: &Question) -> bool {
        let biscuit = self.parse(grant);
        if biscuit.revocation_identifiers().iter().any(|id| self.revoked.has(id)) {
            return false;
        }
        let limits = AuthorizerLimits { max_time: Duration::from_secs(10), ..AuthorizerLimits::default() };
        let mut builder = AuthorizerBuilder::new().set_limits(limits).policy(self.policy.clone()).unwrap();
        let facts = asked.facts().map(|(name, value)| (name, Term::Str(value.into())));
        for (name, term) in facts.into_iter().chain([("time", SystemTime::now().into())]) {
            builder = builder.fact(Fact::new(name.into(), [term])).unwrap();
        }
        builder.build(&biscuit).unwrap().authorize().is_ok()
    }
}
