//! Changes to resource properties, as they are asked for and as they are reported.

use super::{Edition, Family, NAMESPACE};
use crate::xml::{Node, NodeExt, QName, Writer, Xml};

const CHANGE: &str = "ResourcePropertyValueChangeNotification";

/// One part of SetResourceProperties. A property is all the elements of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PropertyChange {
    /// Adds these elements.
    Insert(Vec<Xml>),
    /// Puts these elements in the place of those with their name.
    Update(Vec<Xml>),
    /// Removes the elements of this name.
    Delete(QName),
}

impl PropertyChange {
    /// The property that it changes, unless it names none or several.
    pub(crate) fn property(&self) -> Option<QName> {
        match self {
            Self::Insert(values) | Self::Update(values) => {
                let name = values.first()?.name();
                values[1..].iter().all(|value| value.name() == name).then_some(name)
            }
            Self::Delete(name) => Some(name.clone()),
        }
    }

    pub(crate) fn read(element: Node<'_, '_>) -> Result<Self, String> {
        let values = || element.elements().map(Xml::of).collect();
        match element.local() {
            "Insert" => Ok(Self::Insert(values())),
            "Update" => Ok(Self::Update(values())),
            "Delete" => {
                let mut attributes = element.attributes();
                let name =
                    attributes.find(|one| one.name().eq_ignore_ascii_case("ResourceProperty"));
                element.resolve(name.map_or("", |one| one.value())).map(Self::Delete)
            }
            _ => Err("a change is Insert, Update or Delete".into()),
        }
    }

    pub(super) fn write<'w>(&self, w: &'w mut Writer) -> &'w mut Writer {
        match self {
            Self::Insert(values) => w.open("w:Insert").each(values, Writer::xml),
            Self::Update(values) => w.open("w:Update").each(values, Writer::xml),
            Self::Delete(name) => {
                let name = w.open("w:Delete").prefixed(name);
                w.attribute("ResourceProperty", name)
            }
        }
        .close()
    }
}

/// The report that a resource property has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ValueChange {
    /// Its elements before.
    pub old: Vec<Xml>,
    /// Its elements now.
    pub new: Vec<Xml>,
}

impl ValueChange {
    pub(super) fn read(payload: Node<'_, '_>) -> Option<Self> {
        // Globus wraps it in one more element.
        let change = Some(payload).filter(|one| one.local() == CHANGE).or(payload.child(CHANGE))?;
        let values = |start| {
            let holders = change.elements().filter(|holder| holder.local().starts_with(start));
            let unwrapped = |value: Node<'_, '_>| match (value.namespace(), value.local()) {
                (NAMESPACE, "Elements") => value.elements().map(Xml::of).collect(),
                _ => vec![Xml::of(value)],
            };
            holders.flat_map(NodeExt::elements).flat_map(unwrapped).collect()
        };
        Some(Self { old: values("OldValue"), new: values("NewValue") })
    }

    pub(crate) fn to_xml(&self, edition: Edition) -> Xml {
        let names = match edition {
            Edition::Standard => ["w:OldValues", "w:NewValues"],
            Edition::Draft => ["w:OldValue", "w:NewValue"],
        };
        Writer::build(|w| {
            let holders = names.into_iter().zip([&self.old, &self.new]);
            edition.open(w, Family::Properties, CHANGE).each(holders, |w, (name, values)| {
                // The draft has room for only one element.
                let is_wrapped = edition == Edition::Draft && values.len() > 1;
                w.open(name)
                    .when(values.is_empty(), |w| w.text_or_nil(None::<u8>))
                    .when(is_wrapped, |w| w.open_in("j:Elements", NAMESPACE))
                    .each(values, Writer::xml)
                    .when(is_wrapped, Writer::close)
                    .close()
            })
        })
    }

    /// A report that [`to_xml`](Self::to_xml) wrote in 1.3, for a consumer of the draft.
    pub(super) fn for_edition(payload: &Xml, edition: Edition) -> Option<Xml> {
        let is_ours =
            payload.as_str().strip_prefix("<w:").is_some_and(|rest| rest.starts_with(CHANGE));
        let change = (edition == Edition::Draft && is_ours).then(|| payload.read(Self::read));
        Some(change???.to_xml(edition))
    }
}
