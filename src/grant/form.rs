//! Reads a token's blocks as caveats, and refuses every other form.
//!
//! Biscuit's run limits do not bound work: one appended rule can run for seconds. So this looks at the syntax tree
//! before anything is evaluated, and what passes is small enough to be reviewed exactly.

use biscuit_auth::{
    datalog::SymbolTable,
    format::schema::{self, check, op, op_binary, public_key::Algorithm, term},
};
use prost::Message;

use super::{
    Caveat, InvalidToken, Name,
    caveat::{TASKS, TIME},
    denial::{MAX_BLOCKS, MAX_BYTES},
};
use crate::model::{GrantId, Timestamp};

/// A first block must bound all of these, so that a forgotten caveat allows nothing. A link has no source thread.
const REQUIRED: [Name; 6] = [
    Name::Environment,
    Name::SourceEnvironment,
    Name::TargetProject,
    Name::Operation,
    Name::RuntimeMode,
    Name::InteractionMode,
];

pub(super) struct Form {
    pub id: GrantId,
    pub root_key_id: Option<u32>,
    pub blocks: Vec<Vec<Caveat>>,
}

/// Decodes a serialized token. It checks no signature.
pub(super) fn decode(bytes: &[u8]) -> Result<Form, InvalidToken> {
    if bytes.len() > MAX_BYTES {
        return Err(InvalidToken::TooLarge);
    }
    // Protobuf reads no bytes at all as a token with an empty block.
    let token = schema::Biscuit::decode(bytes).ok().filter(|token| !token.authority.signature.is_empty());
    let token = token.ok_or(InvalidToken::Malformed)?;
    if token.blocks.len() >= MAX_BLOCKS {
        return Err(InvalidToken::TooManyBlocks);
    }

    // The table grows block by block, so no block can use a symbol that only a later one defines.
    let mut symbols = SymbolTable::new();
    let mut id = None;
    let mut blocks = Vec::with_capacity(token.blocks.len() + 1);
    for (index, signed) in std::iter::once(&token.authority).chain(&token.blocks).enumerate() {
        let refuse = |found| InvalidToken::Form { block: index, found };
        if signed.external_signature.is_some() {
            return Err(refuse("a third party's signature"));
        }
        // Another algorithm's signature can be altered to give the block a new revocation id.
        if signed.next_key.algorithm != Algorithm::Ed25519 as i32 {
            return Err(refuse("a key that is not Ed25519"));
        }
        let block = schema::Block::decode(&*signed.block).map_err(|_| InvalidToken::Malformed)?;
        SymbolTable::from(block.symbols).and_then(|new| symbols.extend(&new)).map_err(|_| InvalidToken::Malformed)?;
        if !block.rules.is_empty() {
            return Err(refuse("a rule"));
        }
        if !block.scope.is_empty() || !block.public_keys.is_empty() {
            return Err(refuse("a trust annotation"));
        }
        match (index, block.facts.as_slice()) {
            (0, [fact]) => id = grant_id(&fact.predicate, &symbols),
            (_, []) => {}
            _ => return Err(refuse("a fact")),
        }
        let caveats: Option<Vec<_>> = block.checks.iter().map(|check| caveat(check, &symbols)).collect();
        blocks.push(caveats.ok_or(refuse("a check in none of the four allowed forms"))?);
    }

    let id = id.ok_or(InvalidToken::Form { block: 0, found: "no grant id" })?;
    match REQUIRED.into_iter().find(|&name| !blocks[0].iter().any(|caveat| caveat.name() == Some(name))) {
        Some(name) => Err(InvalidToken::Unbounded(name)),
        None => Ok(Form { id, root_key_id: token.root_key_id, blocks }),
    }
}

fn grant_id(fact: &schema::Predicate, symbols: &SymbolTable) -> Option<GrantId> {
    let ([id], "grant") = (fact.terms.as_slice(), symbols.get_symbol(fact.name)?) else { return None };
    let id = string(id, symbols)?;
    id.parse().ok().filter(|parsed: &GrantId| parsed.as_str() == id)
}

fn caveat(check: &schema::Check, symbols: &SymbolTable) -> Option<Caveat> {
    let [query] = check.queries.as_slice() else { return None };
    let [predicate] = query.body.as_slice() else { return None };
    let [subject] = predicate.terms.as_slice() else { return None };
    let plain = check.kind.is_none_or(|kind| kind == check::Kind::One as i32);
    // A check's head decides nothing, but some libraries' helpers put a label or the check's variable in it.
    let inert_head = query.head.terms.iter().all(|term| term == subject || string(term, symbols).is_some());
    if !plain || !query.scope.is_empty() || !inert_head || query.head.terms.len() > 1 {
        return None;
    }
    symbols.get_symbol(query.head.name)?;
    let fact = symbols.get_symbol(predicate.name)?;
    let name = Name::ALL.iter().copied().find(|name| name.as_str() == fact);

    let expression = match query.expressions.as_slice() {
        [] => return Some(Caveat::Is(name?, string(subject, symbols)?)),
        [expression] => expression,
        _ => return None,
    };
    let Some(term::Content::Variable(variable)) = subject.content else { return None };
    symbols.get_symbol(variable.into())?;
    let [left, right, operator] = expression.ops.as_slice() else { return None };
    let Some(op::Content::Binary(schema::OpBinary { kind, ffi_name: None })) = operator.content else { return None };
    let is_subject = |term: &term::Content| *term == term::Content::Variable(variable);
    match (op_binary::Kind::from_i32(kind)?, value(left)?, value(right)?) {
        (
            op_binary::Kind::Contains,
            term::Content::Set(schema::TermSet { set: members })
            | term::Content::Array(schema::Array { array: members }),
            used,
        ) if is_subject(used) => {
            Some(Caveat::In(name?, members.iter().map(|member| string(member, symbols)).collect::<Option<_>>()?))
        }
        (kind @ (op_binary::Kind::LessThan | op_binary::Kind::LessOrEqual), used, &term::Content::Date(date))
            if is_subject(used) && fact == TIME =>
        {
            // Time is supplied in whole seconds, so `<=` a date is exactly `<` the next second.
            let end = date.saturating_add(u64::from(kind == op_binary::Kind::LessOrEqual));
            // The last day of the year 9999, a common "never", lies past the last timestamp.
            let end = i64::try_from(end).ok().and_then(|end| Timestamp::from_second(end).ok());
            Some(Caveat::Before(end.unwrap_or(Timestamp::MAX)))
        }
        (kind @ (op_binary::Kind::LessThan | op_binary::Kind::LessOrEqual), used, &term::Content::Integer(bound))
            if is_subject(used) && fact == TASKS =>
        {
            let most = bound.checked_add(i64::from(kind == op_binary::Kind::LessOrEqual))?;
            most.try_into().ok().map(Caveat::MaxTasks)
        }
        _ => None,
    }
}

fn value(op: &schema::Op) -> Option<&term::Content> {
    match &op.content {
        Some(op::Content::Value(term)) => term.content.as_ref(),
        _ => None,
    }
}

fn string(term: &schema::Term, symbols: &SymbolTable) -> Option<String> {
    match term.content {
        Some(term::Content::String(index)) => symbols.get_symbol(index).map(str::to_owned),
        _ => None,
    }
}
