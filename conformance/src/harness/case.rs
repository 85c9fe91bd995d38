//! One check of a provider.

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use jms_core::Capability;

use super::{Checked, Env, Hook};

/// What a case cannot run without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Need {
    /// Something that the provider must declare.
    Capability(Capability),
    /// Something that the fixture must implement.
    Hook(Hook),
}

impl From<Capability> for Need {
    fn from(capability: Capability) -> Self {
        Self::Capability(capability)
    }
}

impl From<Hook> for Need {
    fn from(hook: Hook) -> Self {
        Self::Hook(hook)
    }
}

/// One check of a provider. [`Suite::run`](super::Suite::run) runs it.
#[derive(Clone)]
pub struct Case {
    name: String,
    rules: Vec<&'static str>,
    needs: Vec<Need>,
    pub(super) body: Arc<dyn Fn(Env) -> BoxFuture<'static, Checked> + Send + Sync>,
}

impl Case {
    /// `rules` are ids with blanks between them.
    pub(crate) fn new<Fut: Future<Output = Checked> + Send + 'static>(
        name: impl Into<String>,
        rules: &'static str,
        body: impl Fn(Env) -> Fut + Send + Sync + 'static,
    ) -> Self {
        let (name, rules) = (name.into(), rules.split_whitespace().collect());
        Self { name, rules, needs: Vec::new(), body: Arc::new(move |env| body(env).boxed()) }
    }

    pub(crate) fn needing(mut self, need: impl Into<Need>) -> Self {
        self.needs.push(need.into());
        self
    }

    /// The name, as `area::what_holds`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The ids of the rules that it checks.
    pub fn rules(&self) -> &[&'static str] {
        &self.rules
    }

    /// What it is skipped without.
    pub fn needs(&self) -> &[Need] {
        &self.needs
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, rules, needs, .. } = self;
        let mut fields = f.debug_struct("Case");
        fields.field("name", name).field("rules", rules).field("needs", needs);
        fields.finish_non_exhaustive()
    }
}

/// A case named after its module and its function: `case!(function, "RULE-1 RULE-2", Need, ...)`.
macro_rules! case {
    ($function:ident, $rules:expr $(, $need:expr)* $(,)?) => {{
        let area = module_path!().rsplit("::").next().unwrap_or_default();
        $crate::Case::new(format!("{area}::{}", stringify!($function)), $rules, $function)
            $(.needing($need))*
    }};
}
