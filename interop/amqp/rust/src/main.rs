//! Checks of the AMQP provider against real brokers and Qpid JMS.

fn main() {}
