//! The order service, through HTTP.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{PATIENCE, Process, Shell, authority};

fn shell_with_prices(prices: Value) -> Shell {
    let shell = Shell::new(env!("CARGO_BIN_EXE_shop"));
    set_prices(&shell, prices);
    shell
}

fn set_prices(shell: &Shell, prices: Value) {
    std::fs::write(shell.directory.path().join("prices.json"), prices.to_string()).unwrap();
}

fn open(shell: &Shell, attempts: &str) -> (Process, Customer) {
    let arguments = ["--listen", "127.0.0.1:0", "--attempts", attempts];
    let (process, url) = shell.start(&arguments).when_serving();
    (process, Customer(authority(&url).to_owned()))
}

struct Customer(String);

fn post(key: &str, body: &str) -> String {
    let head = "POST /orders HTTP/1.0\r\nContent-Type: application/json";
    format!("{head}\r\nIdempotency-Key: {key}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn order(key: &str, item: &str, quantity: u32) -> String {
    post(key, &json!({ "item": item, "quantity": quantity }).to_string())
}

fn exchange(mut stream: TcpStream, request: &str) -> io::Result<(u16, String)> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(request.as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned()))
}

impl Customer {
    fn connect(&self) -> TcpStream {
        TcpStream::connect(&self.0).unwrap()
    }

    fn ask(&self, request: &str) -> (u16, String) {
        exchange(self.connect(), request).unwrap()
    }

    /// Waits until the list at `path` is at least this long.
    fn list(&self, path: &str, length: usize) -> Vec<Value> {
        let began = Instant::now();
        loop {
            let (_, body) = self.ask(&format!("GET {path} HTTP/1.0\r\n\r\n"));
            let list: Vec<Value> = serde_json::from_str(&body).unwrap();
            if list.len() >= length {
                return list;
            }
            assert!(began.elapsed() < PATIENCE, "{path} has only {body}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

/// The keys of the invoices in a closed store, which must have no order left.
#[tokio::main]
async fn billed_in(shell: &Shell) -> Vec<String> {
    use jms_api::prelude::*;
    let url = jms_api::file_url(shell.directory.path().join("jms-data"));
    let connection = jms_api::connect(&url).await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let mut keys = Vec::new();
    for queue in ["shop.orders", "shop.invoices"] {
        let mut consumer = session.create_consumer(Source::queue(queue).unwrap()).await.unwrap();
        assert!(queue != "shop.orders" || consumer.backlog().await.unwrap().messages == 0);
        while let Received::Message(invoice) = consumer.try_receive().await.unwrap() {
            keys.push(invoice.object::<Value>().unwrap()["order"].as_str().unwrap().to_owned());
        }
    }
    connection.close().await.unwrap();
    keys.sort();
    keys
}

#[test]
fn a_failed_order_is_retried_while_others_pass_and_a_repeat_makes_no_second() {
    let shell = shell_with_prices(json!({ "tea": 250 }));
    let (mut shop, customer) = open(&shell, "1000");
    let taken = customer.ask(&order("a", "cake", 2));
    assert_eq!(taken, (202, r#"{"order":"a","repeat":false}"#.into()));
    shop.stderr.after("attempt 2 at a failed: \"cake\" has no price");
    assert_eq!(customer.ask(&order("b", "tea", 3)).0, 202);
    let tea = json!({ "order": "b", "item": "tea", "cents": 750 });
    assert_eq!(customer.list("/invoices", 1), [tea]);

    // One is waiting, and the other has been billed.
    assert_eq!(
        customer.ask(&order("a", "cake", 2)),
        (200, r#"{"order":"a","repeat":true}"#.into())
    );
    assert_eq!(customer.ask(&order("b", "tea", 3)).0, 200);
    set_prices(&shell, json!({ "tea": 250, "cake": 400 }));
    assert_eq!(
        customer.list("/invoices", 2)[1],
        json!({ "order": "a", "item": "cake", "cents": 800 })
    );
    shop.stop();
    assert_eq!(billed_in(&shell), ["a", "b"]);
}

#[test]
fn an_order_that_cannot_be_billed_becomes_a_dead_letter() {
    let shell = shell_with_prices(json!({ "gold": u64::MAX }));
    let (mut shop, customer) = open(&shell, "3");
    customer.ask(&order("a", "gold", 2));
    assert_eq!(
        customer.list("/dead-letters", 1),
        [json!({ "order": "a", "reason": "the total overflows" })]
    );
    customer.ask(&order("b", "cake", 1));
    assert_eq!(customer.list("/dead-letters", 2)[1]["order"], "b");
    for attempt in ["1 at a", "1 at b", "2 at b", "3 at b"] {
        assert!(shop.stderr.after("attempt ").starts_with(attempt));
    }
    shop.stop();
    assert!(billed_in(&shell).is_empty());
}

#[test]
fn a_kill_loses_no_confirmed_order_and_bills_none_twice() {
    let shell = shell_with_prices(json!({ "tea": 250 }));
    let (shop, customer) = open(&shell, "1000");
    // Cake has no price, so those orders are surely unbilled at the kill.
    let keys: Vec<_> = (10..70).map(|number| number.to_string()).collect();
    let orders =
        keys.iter().zip(["tea", "cake"].iter().cycle()).map(|(key, item)| order(key, item, 1));
    let orders: Vec<_> = orders.collect();

    let (sender, confirmations) = mpsc::channel();
    let mut confirmed = Vec::new();
    std::thread::scope(|scope| {
        for request in &orders {
            let (stream, sender) = (customer.connect(), sender.clone());
            scope.spawn(move || match exchange(stream, request) {
                Ok((202, _)) => sender.send(request).unwrap(),
                other => drop(other.unwrap_err()),
            });
        }
        drop(sender);
        confirmed.extend(confirmations.iter().take(31));
        shop.kill();
    });
    confirmed.extend(confirmations);
    assert!(confirmed.len() > 30);

    set_prices(&shell, json!({ "tea": 250, "cake": 400 }));
    let (shop, customer) = open(&shell, "1000");
    for request in &orders {
        let (status, _) = customer.ask(request);
        assert!(status == 200 || status == 202 && !confirmed.contains(&request), "{request}");
    }
    customer.list("/invoices", keys.len());
    shop.stop();
    assert_eq!(billed_in(&shell), keys);
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let shell = shell_with_prices(json!({ "tea": "dear" }));
    shell.start(&["--listen", "127.0.0.1:0"]).fails("prices.json must be like");
    set_prices(&shell, json!({ "tea": 250 }));
    let (shop, customer) = open(&shell, "1");
    for (request, status, cause) in [
        (order("", "tea", 1), 400, "Idempotency-Key"),
        (order("a", "tea", 0), 422, "quantity"),
        (post("a", r#"{"item": "tea"}"#), 422, "missing field `quantity`"),
        (post("a", "tea"), 400, "JSON"),
    ] {
        let refusal = customer.ask(&request);
        assert!(refusal.0 == status && refusal.1.contains(cause), "{refusal:?}");
    }
    shop.stop();
    assert!(billed_in(&shell).is_empty());
}
