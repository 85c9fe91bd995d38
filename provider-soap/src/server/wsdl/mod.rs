//! The WSDL of each address. Its schemas describe what this server reads and writes, in the
//! standard namespaces, and import nothing from elsewhere.

mod port_types;

use std::collections::BTreeSet;

use self::port_types::{BROKER, FACTORY, LINK, Operation, PortType, SCHEMAS, SERVICE};
use super::Core;
use super::address::{Address, Collection};
use crate::wsn;
use crate::xml::{Writer, Xml};

const WSDL: &str = "http://schemas.xmlsoap.org/wsdl/";
const BINDINGS: [(&str, &str, &str); 2] = [
    ("soap", "", "http://schemas.xmlsoap.org/wsdl/soap/"),
    ("soap12", "12", "http://schemas.xmlsoap.org/wsdl/soap12/"),
];

pub(super) fn of(core: &Core, address: &Address, base: &str) -> String {
    let location = address.endpoint(base);
    let (name, all, own) = match address {
        Address::Broker | Address::Resource(Collection::Demand, _) => ("Broker", BROKER, 0),
        Address::Resource(Collection::Subscriptions, _) => ("Broker", BROKER, 1),
        Address::Resource(Collection::PullPoints, _) => ("Broker", BROKER, 2),
        Address::Resource(Collection::Registrations, _) => ("Broker", BROKER, 3),
        Address::Factory => ("PFJM", FACTORY, 0),
        Address::Resource(Collection::Publishers, _) => ("PFJM", FACTORY, 1),
        Address::Resource(Collection::Subscribers, _) => ("PFJM", FACTORY, 2),
        Address::Link => ("JMS", LINK, 0),
        Address::Service(name, _) => {
            match core.options.services.get(name).and_then(|one| one.wsdl(location.address())) {
                Some(own) => return own,
                None => ("Resources", SERVICE, 0),
            }
        }
    };
    // Clients take the first port for the address's own.
    let mut port_types = all.to_vec();
    port_types.rotate_left(own);
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n",
        definitions(name, &port_types, location.address())
    )
}

fn message_name(element: &str) -> String {
    element.replace(':', "-")
}

impl Operation {
    fn name(&self) -> &str {
        self.request.split_once(':').map_or(self.request, |(_, name)| name)
    }

    fn response(&self) -> Option<String> {
        (self.name() != "Notify").then(|| format!("{}Response", self.request))
    }

    fn action(&self) -> String {
        let prefix = self.request.split(':').next();
        let namespace =
            SCHEMAS.iter().find(|(own, ..)| Some(*own) == prefix).map_or("", |(_, uri, _)| uri);
        match wsn::Operation::named(wsn::Edition::Standard, self.name()) {
            Some(standard) => standard.action(false),
            None => format!("{namespace}/{}", self.name()),
        }
    }

    /// The element of each, and its name within the operation.
    fn faults(&self) -> impl Iterator<Item = (String, String)> {
        self.faults.split_whitespace().map(|one| {
            (format!("{one}Fault"), format!("{}Fault", one.rsplit(':').next().unwrap_or(one)))
        })
    }
}

fn definitions(name: &str, port_types: &[PortType], location: &str) -> Xml {
    let target = if name == "PFJM" {
        crate::pfjm::NAMESPACE.to_owned()
    } else {
        format!("urn:jms-api:wsdl:{}:1", name.to_lowercase())
    };
    let mut elements = BTreeSet::new();
    for operation in port_types.iter().flat_map(PortType::operations) {
        elements.extend([operation.request.to_owned()].into_iter().chain(operation.response()));
        elements.extend(operation.faults().map(|(element, _)| element));
    }
    let uses =
        |prefix: &str| elements.iter().any(|element| element.split(':').next() == Some(prefix));
    let schemas = SCHEMAS.iter().filter(|(prefix, ..)| match *prefix {
        "wsa" | "bf" => uses("r"),
        "n" => uses("b"),
        own => uses(own),
    });
    Writer::build(|w| {
        w.open_in("wsdl:definitions", WSDL)
            .attribute("name", name)
            .attribute("targetNamespace", &target);
        w.declare("tns", &target).each(BINDINGS, |w, (prefix, _, uri)| w.declare(prefix, uri));
        w.each(schemas.clone(), |w, (prefix, uri, _)| w.declare(prefix, uri)).open("wsdl:types");
        w.each(schemas.filter_map(|(.., text)| Xml::parse(text).ok()), |w, schema| {
            w.text("\n").xml(&schema)
        })
        .close();
        for element in &elements {
            w.text("\n").open("wsdl:message").attribute("name", message_name(element));
            let part = if element.ends_with("Fault") { "fault" } else { "parameters" };
            w.open("wsdl:part")
                .attribute("name", part)
                .attribute("element", element)
                .close()
                .close();
        }
        w.each(port_types, write_port_type);
        w.each(port_types, |w, port_type| {
            w.each(BINDINGS, |w, (prefix, suffix, _)| write_binding(w, port_type, prefix, suffix))
        });
        w.text("\n").open("wsdl:service").attribute("name", format_args!("{name}Service"));
        for (PortType { name, .. }, (prefix, suffix, _)) in
            port_types.iter().flat_map(|one| BINDINGS.map(|binding| (one, binding)))
        {
            w.text("\n").open("wsdl:port").attribute("name", format_args!("{name}Port{suffix}"));
            w.attribute("binding", format_args!("tns:{name}Binding{suffix}"));
            w.open(&format!("{prefix}:address")).attribute("location", location).close().close();
        }
        w
    })
}

fn write_port_type<'w>(w: &'w mut Writer, port_type: &PortType) -> &'w mut Writer {
    let message = |element: &str| format!("tns:{}", message_name(element));
    w.text("\n").open("wsdl:portType").attribute("name", port_type.name);
    w.each(port_type.operations(), |w, operation| {
        w.text("\n").open("wsdl:operation").attribute("name", operation.name());
        w.open("wsdl:input").attribute("message", message(operation.request)).close();
        w.each(operation.response(), |w, element| {
            w.open("wsdl:output").attribute("message", message(&element)).close()
        });
        w.each(operation.faults(), |w, (element, name)| {
            w.open("wsdl:fault")
                .attribute("name", name)
                .attribute("message", message(&element))
                .close()
        });
        w.close()
    })
    .close()
}

fn write_binding<'w>(
    w: &'w mut Writer,
    port_type: &PortType,
    prefix: &str,
    suffix: &str,
) -> &'w mut Writer {
    let (name, soap) = (port_type.name, |local| format!("{prefix}:{local}"));
    w.text("\n")
        .open("wsdl:binding")
        .attribute("name", format_args!("{name}Binding{suffix}"))
        .attribute("type", format_args!("tns:{name}"));
    w.open(&soap("binding"))
        .attribute("style", "document")
        .attribute("transport", "http://schemas.xmlsoap.org/soap/http")
        .close();
    w.each(port_type.operations(), |w, operation| {
        w.text("\n").open("wsdl:operation").attribute("name", operation.name());
        w.open(&soap("operation")).attribute("soapAction", operation.action()).close();
        let directions =
            ["wsdl:input"].into_iter().chain(operation.response().map(|_| "wsdl:output"));
        w.each(directions, |w, direction| {
            w.open(direction).open(&soap("body")).attribute("use", "literal").close().close()
        });
        w.each(operation.faults(), |w, (_, name)| {
            w.open("wsdl:fault").attribute("name", &name);
            w.open(&soap("fault"))
                .attribute("name", name)
                .attribute("use", "literal")
                .close()
                .close()
        })
        .close()
    })
    .close()
}
