//! A grant as a tenuo warrant, which is decoded once.

use std::{cell::OnceCell, collections::HashMap, time::Duration};

use tenuo::{Authorizer, ConstraintSet, ConstraintValue, OneOf, Signature, SigningKey, Warrant, wire};

use super::case::{Engine, LIFE_SECONDS, Question, Revocations, Terms};

struct Grant {
    text: String,
    decoded: OnceCell<Warrant>,
    /// The holder's proof of possession, for each prepared question.
    proofs: Vec<Signature>,
}

pub struct Tenuo {
    /// Its documented entry point, which checks the warrant's signature and a proof of possession on every call.
    /// Otherwise the signature is checked once, and then only constraints and expiry.
    whole: bool,
    key: SigningKey,
    authorizer: Authorizer,
    grants: Vec<Grant>,
    /// The others' list. `authorize_one` would copy a list of its own on every call.
    revoked: Revocations,
}

fn arguments(asked: &Question) -> HashMap<String, ConstraintValue> {
    let facts = asked.facts().into_iter().filter(|(name, _)| *name != "operation");
    facts.map(|(name, value)| (name.into(), ConstraintValue::String(value.into()))).collect()
}

impl Tenuo {
    pub fn new(whole: bool) -> Self {
        let key = SigningKey::generate();
        let authorizer = Authorizer::new().with_trusted_root(key.public_key());
        Self { whole, key, authorizer, grants: Vec::new(), revoked: Revocations::new() }
    }
}

impl Engine for Tenuo {
    fn name(&self) -> &'static str {
        if self.whole { "tenuo" } else { "tenuo, verified once, no proof" }
    }

    fn issue(&mut self, terms: &Terms) -> usize {
        let sets: [(&str, &[&str]); 6] = [
            ("environment", &[terms.environment]),
            ("source_environment", &[terms.source_environment]),
            ("source_thread", &[terms.thread]),
            ("target_project", terms.projects),
            ("runtime_mode", terms.runtime_modes),
            ("interaction_mode", terms.interaction_modes),
        ];
        let constraints =
            ConstraintSet::from_iter(sets.map(|(name, set)| (name.into(), OneOf::new(set.to_vec()).into())));
        let builder =
            terms.operations.iter().fold(Warrant::builder(), |it, tool| it.capability(*tool, constraints.clone()));
        let warrant = builder.ttl(Duration::from_secs(LIFE_SECONDS)).holder(self.key.public_key()).build(&self.key);
        let text = wire::encode_base64(&warrant.unwrap()).unwrap();
        self.grants.push(Grant { text, decoded: OnceCell::new(), proofs: Vec::new() });
        self.grants.len() - 1
    }

    fn revoke(&mut self, grant: usize) {
        let id = wire::decode_base64(&self.grants[grant].text).unwrap().id().to_string();
        self.revoked.add(id.as_bytes());
    }

    fn prepare(&mut self, grant: usize, questions: &[Question]) {
        let warrant = wire::decode_base64(&self.grants[grant].text).unwrap();
        let prove = |asked: &Question| warrant.sign(&self.key, asked.operation, &arguments(asked)).unwrap();
        self.grants[grant].proofs = questions.iter().filter(|_| self.whole).map(prove).collect();
    }

    fn decide(&self, grant: usize, number: usize, asked: &Question) -> bool {
        let Grant { text, decoded, proofs } = &self.grants[grant];
        let warrant = decoded.get_or_init(|| {
            let warrant = wire::decode_base64(text).unwrap();
            assert!(self.whole || warrant.verify(&self.key.public_key()).is_ok());
            warrant
        });
        if self.revoked.has(warrant.id().to_string().as_bytes()) {
            return false;
        }
        let arguments = arguments(asked);
        match self.whole {
            true => {
                self.authorizer.authorize_one(warrant, asked.operation, &arguments, proofs.get(number), &[]).is_ok()
            }
            false => !warrant.is_expired() && warrant.check_constraints(asked.operation, &arguments).is_ok(),
        }
    }
}
