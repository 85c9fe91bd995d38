//! The server's paths. A resource's id is in its path, since some clients drop reference parameters.

use crate::soap::Endpoint;

/// The first step of a resource's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Collection {
    Subscriptions,
    PullPoints,
    Registrations,
    /// Where an on-demand publisher posts.
    Demand,
    Publishers,
    Subscribers,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Address {
    Broker,
    Factory,
    Link,
    Resource(Collection, String),
    /// A service, or one of its resources.
    Service(String, Option<String>),
}

impl Collection {
    pub(super) const ALL: [Self; 6] = [
        Self::Subscriptions,
        Self::PullPoints,
        Self::Registrations,
        Self::Demand,
        Self::Publishers,
        Self::Subscribers,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Subscriptions => "subscriptions",
            Self::PullPoints => "pullpoints",
            Self::Registrations => "registrations",
            Self::Demand => "demand",
            Self::Publishers => "publishers",
            Self::Subscribers => "subscribers",
        }
    }

    pub(super) fn endpoint(self, base: &str, id: &str) -> Endpoint {
        Address::Resource(self, id.to_owned()).endpoint(base)
    }
}

impl Address {
    pub(super) fn parse(path: &str) -> Option<Self> {
        let mut steps = path.split('/').filter(|step| !step.is_empty());
        Some(match (steps.next()?, steps.next(), steps.next(), steps.next()) {
            ("broker", None, ..) => Self::Broker,
            ("factory", None, ..) => Self::Factory,
            ("jms", None, ..) => Self::Link,
            ("services", Some(name), id, None) => {
                Self::Service(name.to_owned(), id.map(str::to_owned))
            }
            (name, Some(id), None, _) => Self::Resource(
                Collection::ALL.into_iter().find(|one| one.name() == name)?,
                id.to_owned(),
            ),
            _ => return None,
        })
    }

    pub(super) fn endpoint(&self, base: &str) -> Endpoint {
        Endpoint::new(match self {
            Self::Broker => format!("{base}/broker"),
            Self::Factory => format!("{base}/factory"),
            Self::Link => format!("{base}/jms"),
            Self::Resource(collection, id) => format!("{base}/{}/{id}", collection.name()),
            Self::Service(name, None) => format!("{base}/services/{name}"),
            Self::Service(name, Some(id)) => format!("{base}/services/{name}/{id}"),
        })
    }
}

/// The id in an address that has the form of a pull point's, whichever name it calls the host by.
pub(super) fn pull_point_id(endpoint: &Endpoint) -> Option<&str> {
    let (rest, id) = endpoint.address().rsplit_once('/')?;
    rest.strip_suffix(Collection::PullPoints.name())?.ends_with('/').then_some(id)
}
