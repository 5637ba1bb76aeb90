use crate::records::{self, Capabilities, Choice, SettingType, Setup, Value};
use std::time::Duration;

/// A value that a user may give, as in `--set step=1GiB`. Declare each as a
/// constant and pass it to [`Policy::setting`](crate::Policy::setting); the sandbox
/// lists it, checks it and parses it.
///
/// A default is written as a user would write it. An empty one means none.
pub struct Setting<T> {
    kind: SettingType,
    name: &'static str,
    default: &'static str,
    help: &'static str,
    choices: &'static [&'static str],
    convert: fn(&Self, &Value) -> T,
}

type Text = &'static str;

impl<T> Setting<T> {
    const fn new(
        kind: SettingType,
        [name, default, help]: [Text; 3],
        convert: fn(&Self, &Value) -> T,
    ) -> Self {
        Self {
            kind,
            name,
            default,
            help,
            choices: &[],
            convert,
        }
    }

    pub(crate) fn declaration(&self) -> records::Setting {
        let choice = |&word: &Text| Choice { name: word.into() };
        records::Setting {
            r#type: self.kind,
            name: self.name.into(),
            default: self.default.into(),
            help: self.help.into(),
            choices: self.choices.iter().map(choice).collect(),
        }
    }
}

impl Setting<u64> {
    /// An amount of memory, such as `512MiB`. Its value is in bytes.
    pub const fn size(name: Text, default: Text, help: Text) -> Self {
        Self::new(SettingType::Size, [name, default, help], |_, v| v.number)
    }
}

impl Setting<f64> {
    /// A part of a whole, such as `0.9` or `90%`. Its value is from 0 to 1.
    pub const fn share(name: Text, default: Text, help: Text) -> Self {
        Self::new(SettingType::Share, [name, default, help], |_, v| v.share)
    }
}

impl Setting<Duration> {
    /// A length of time, such as `10s`.
    pub const fn duration(name: Text, default: Text, help: Text) -> Self {
        Self::new(SettingType::Duration, [name, default, help], |_, v| {
            Duration::from_nanos(v.number)
        })
    }
}

impl Setting<bool> {
    /// A switch, such as `true` or `off`.
    pub const fn boolean(name: Text, default: Text, help: Text) -> Self {
        Self::new(SettingType::Boolean, [name, default, help], |_, v| {
            v.number != 0
        })
    }
}

impl Setting<Text> {
    /// One word out of `choices`. Its value is spelt as there.
    pub const fn choice(name: Text, default: Text, help: Text, choices: &'static [Text]) -> Self {
        let mut setting = Self::new(SettingType::Choice, [name, default, help], |s, v| {
            s.choices[v.number as usize]
        });
        setting.choices = choices;
        setting
    }
}

/// What a policy starts from: the values of its settings, and what the engine understands.
pub struct Settings(pub(crate) Setup);

impl Settings {
    /// The user's value, else the default, else the type's zero.
    ///
    /// # Panics
    /// If the setting was not passed to [`Policy::setting`](crate::Policy::setting).
    pub fn get<T: Default>(&self, setting: &Setting<T>) -> T {
        let value = self.value(setting.name);
        if value.given || !setting.default.is_empty() {
            (setting.convert)(setting, value)
        } else {
            T::default()
        }
    }

    /// Whether the user gave a value. It panics as [`get`](Self::get) does.
    pub fn is_set<T>(&self, setting: &Setting<T>) -> bool {
        self.value(setting.name).given
    }

    /// What the engine understands.
    pub fn host(&self) -> &Capabilities {
        &self.0.host
    }

    fn value(&self, name: &str) -> &Value {
        let found = self.0.values.iter().find(|v| v.name == name);
        found.unwrap_or_else(|| panic!("setting {name} was not passed to Policy::setting"))
    }
}
