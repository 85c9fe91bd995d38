//! Request and reply.
//!
//! A [`Requestor`] sends requests and waits for their replies. A responder is a
//! [container](crate::container) that was started with
//! [`respond`](crate::container::ContainerBuilder::respond) or
//! [`respond_typed`](crate::container::ContainerBuilder::respond_typed).
//!
//! ```
//! use jms_api::prelude::*;
//!
//! # #[tokio::main] async fn main() -> jms_api::Result<()> {
//! let factory = jms_api::factory("mem://").await?;
//! let sums = Destination::queue("sums")?;
//!
//! let responder = Container::builder(factory.clone(), &sums)
//!     .respond_typed(|terms: Vec<u32>, _| async move { Ok(terms.iter().sum::<u32>()) })
//!     .await?;
//!
//! let connection = factory.connect().await?;
//! let requestor = Requestor::new(&connection, &sums).await?;
//! let sum: u32 = requestor.request_typed(&[1, 2, 3]).await?;
//! assert_eq!(sum, 6);
//!
//! connection.close().await?;
//! responder.shutdown().await
//! # }
//! ```

mod builder;
mod pending;
mod requestor;
mod responder;

pub use self::builder::RequestorBuilder;
pub use self::requestor::Requestor;
