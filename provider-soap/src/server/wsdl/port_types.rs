//! The port types, their operations, and the faults that each declares.

/// The prefix, namespace and text of each schema, after those that it imports.
pub(super) const SCHEMAS: [(&str, &str, &str); 10] = [
    ("wsa", "http://www.w3.org/2005/08/addressing", include_str!("addressing.xsd")),
    ("bf", "http://docs.oasis-open.org/wsrf/bf-2", include_str!("faults.xsd")),
    ("r", "http://docs.oasis-open.org/wsrf/r-2", include_str!("resource.xsd")),
    ("rp", "http://docs.oasis-open.org/wsrf/rp-2", include_str!("properties.xsd")),
    ("rl", "http://docs.oasis-open.org/wsrf/rl-2", include_str!("lifetime.xsd")),
    ("b", "http://docs.oasis-open.org/wsn/b-2", include_str!("notification.xsd")),
    ("br", "http://docs.oasis-open.org/wsn/br-2", include_str!("broker.xsd")),
    ("n", crate::wsn::NAMESPACE, include_str!("payloads.xsd")),
    ("p", crate::pfjm::NAMESPACE, include_str!("pfjm.xsd")),
    ("j", crate::link::NAMESPACE, include_str!("link.xsd")),
];

pub(super) struct Operation {
    pub(super) request: &'static str,
    /// Each without the `Fault` that ends its name.
    pub(super) faults: &'static str,
}

#[derive(Clone, Copy)]
pub(super) struct PortType {
    pub(super) name: &'static str,
    groups: &'static [&'static [Operation]],
}

impl PortType {
    pub(super) fn operations(&self) -> impl Iterator<Item = &'static Operation> + use<> {
        self.groups.iter().copied().flatten()
    }
}

const fn operation(request: &'static str, faults: &'static str) -> Operation {
    Operation { request, faults }
}

const NOTIFY: &[Operation] = &[operation("b:Notify", "")];

const PRODUCER: &[Operation] = &[
    operation(
        "b:Subscribe",
        "r:ResourceUnknown b:InvalidFilter b:TopicExpressionDialectUnknown b:InvalidTopicExpression \
         b:TopicNotSupported b:InvalidProducerPropertiesExpression b:InvalidMessageContentExpression \
         b:UnacceptableInitialTerminationTime b:UnrecognizedPolicyRequest b:UnsupportedPolicyRequest \
         b:SubscribeCreationFailed",
    ),
    operation(
        "b:GetCurrentMessage",
        "r:ResourceUnknown b:TopicExpressionDialectUnknown b:InvalidTopicExpression b:TopicNotSupported \
         b:NoCurrentMessageOnTopic b:MultipleTopicsSpecified",
    ),
];

const PROPERTIES: &[Operation] = &[
    operation("rp:GetResourceProperty", "r:ResourceUnknown rp:InvalidResourcePropertyQName"),
    operation(
        "rp:GetMultipleResourceProperties",
        "r:ResourceUnknown rp:InvalidResourcePropertyQName",
    ),
    operation(
        "rp:SetResourceProperties",
        "r:ResourceUnknown rp:InvalidResourcePropertyQName rp:InvalidModification \
         rp:UnableToModifyResourceProperty rp:SetResourcePropertyRequestFailed",
    ),
];

const LIFETIME: &[Operation] = &[
    operation("rl:Destroy", "r:ResourceUnknown rl:ResourceNotDestroyed"),
    operation(
        "rl:SetTerminationTime",
        "r:ResourceUnknown rl:UnableToSetTerminationTime rl:TerminationTimeChangeRejected",
    ),
];

const SUBSCRIPTION: &[Operation] = &[
    operation("b:Renew", "r:ResourceUnknown b:UnacceptableTerminationTime"),
    operation("b:Unsubscribe", "r:ResourceUnknown b:UnableToDestroySubscription"),
    operation("b:PauseSubscription", "r:ResourceUnknown b:PauseFailed"),
    operation("b:ResumeSubscription", "r:ResourceUnknown b:ResumeFailed"),
];

const BROKERING: &[Operation] = &[
    operation("b:CreatePullPoint", "b:UnableToCreatePullPoint"),
    operation(
        "br:RegisterPublisher",
        "b:TopicExpressionDialectUnknown b:InvalidTopicExpression b:UnacceptableInitialTerminationTime \
         br:PublisherRegistrationRejected br:PublisherRegistrationFailed",
    ),
];

const PULLING: &[Operation] = &[
    operation("b:GetMessages", "r:ResourceUnknown b:UnableToGetMessages"),
    operation("b:DestroyPullPoint", "r:ResourceUnknown b:UnableToDestroyPullPoint"),
];

const REGISTRATION: &[Operation] =
    &[operation("br:DestroyRegistration", "r:ResourceUnknown br:ResourceNotDestroyed")];

const CREATING: &[Operation] =
    &[operation("p:createJMSPublisherService", ""), operation("p:createJMSSubscriberService", "")];
const PUBLISHING: &[Operation] = &[operation("p:publish", "r:ResourceUnknown")];
const SUBSCRIBING: &[Operation] = &[
    operation("p:subscribe", "r:ResourceUnknown"),
    operation("p:unsubscribe", "r:ResourceUnknown"),
];
const LINKING: &[Operation] =
    &[operation("j:Connect", ""), operation("j:Call", ""), operation("j:Poll", "")];

const SUBSCRIPTION_MANAGER: PortType =
    PortType { name: "SubscriptionManager", groups: &[SUBSCRIPTION, PROPERTIES, LIFETIME] };

pub(super) const BROKER: &[PortType] = &[
    PortType { name: "NotificationBroker", groups: &[NOTIFY, PRODUCER, BROKERING, PROPERTIES] },
    SUBSCRIPTION_MANAGER,
    PortType { name: "PullPoint", groups: &[PULLING, NOTIFY, PROPERTIES, LIFETIME] },
    PortType {
        name: "PublisherRegistrationManager",
        groups: &[REGISTRATION, PROPERTIES, LIFETIME],
    },
    PortType { name: "NotificationConsumer", groups: &[NOTIFY] },
];

pub(super) const FACTORY: &[PortType] = &[
    PortType { name: "JMSFactory", groups: &[CREATING, PROPERTIES] },
    PortType { name: "JMSPublisher", groups: &[PUBLISHING, PROPERTIES, LIFETIME] },
    PortType { name: "JMSSubscriber", groups: &[SUBSCRIBING, PROPERTIES, LIFETIME] },
];

pub(super) const SERVICE: &[PortType] = &[
    PortType { name: "NotifyingResource", groups: &[PRODUCER, PROPERTIES, LIFETIME] },
    SUBSCRIPTION_MANAGER,
];

pub(super) const LINK: &[PortType] = &[PortType { name: "JMSLink", groups: &[LINKING] }];
