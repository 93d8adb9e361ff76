//! Lists the values of modes, operations and statuses in help and in shell completions.

use std::{ffi::OsStr, marker::PhantomData, str::FromStr};

use clap::{
    Arg, Command,
    builder::{PossibleValue, TypedValueParser, ValueParser, ValueParserFactory},
};

use crate::model::{InteractionMode, Operation, RunStatus, RuntimeMode, UnknownWord};

/// Unlike clap's `ValueEnum`, it parses with `FromStr`, which ignores case and surrounding spaces.
#[derive(Clone)]
struct Choices<T>(&'static [&'static str], PhantomData<T>);

impl<T: FromStr<Err = UnknownWord> + Clone + Send + Sync + 'static> TypedValueParser for Choices<T> {
    type Value = T;

    fn parse_ref(&self, command: &Command, arg: Option<&Arg>, value: &OsStr) -> Result<T, clap::Error> {
        T::from_str.parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.0.iter().map(PossibleValue::new)))
    }
}

macro_rules! list_choices {
    ($($name:ty),+) => {$(
        impl ValueParserFactory for $name {
            type Parser = ValueParser;

            fn value_parser() -> ValueParser {
                Choices::<Self>(Self::WORDS, PhantomData).into()
            }
        }
    )+};
}
list_choices!(InteractionMode, Operation, RunStatus, RuntimeMode);
