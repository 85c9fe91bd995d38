//! The shop of the tutorial's second chapter.

use crate::support::Shell;

fn shop_with(orders: &[&str]) -> Shell {
    let shell = Shell::new(env!("CARGO_BIN_EXE_teashop"));
    for (number, item) in (1..).zip(orders) {
        assert_eq!(shell.start(&["order", item]).succeeds(), format!("{number}\n"));
    }
    shell
}

#[test]
fn the_tutorial_shows_the_source() {
    let chapter = include_str!("../../../docs/tutorial-shop.md");
    let sources = [
        include_str!("../../src/bin/teashop/service.rs"),
        include_str!("../../src/bin/teashop/outbox.rs"),
    ];
    for source in sources {
        let (_title, code) = source.split_once("\n\n").unwrap();
        assert!(chapter.contains(&format!("\n{code}```")), "the tutorial lacks\n{code}");
    }
}

#[test]
fn an_unpaid_order_gets_its_reminder_and_the_status_shows_each_order_once() {
    let shell = shop_with(&["tea"]);
    let mut shop = shell.start(&["run", "--remind-after", "1ms"]).when_ready();
    assert_eq!(shop.stdout.after("please pay for order "), "1");
    shell.start(&["pay", "1"]).succeeds();
    assert_eq!(shop.stdout.after("order 1 has "), "shipped");
    shell.start(&["pay", "1"]).fails("no unpaid order 1");
    shell.start(&["order", "cake"]).succeeds();
    assert_eq!(shop.stdout.after("please pay for order "), "2");
    shop.stop();
    assert_eq!(shell.start(&["status"]).succeeds(), "order 1: tea, paid\norder 2: cake, unpaid\n");
}

#[test]
fn an_order_that_is_sold_out_waits_through_a_kill_while_others_ship() {
    let shell = shop_with(&["cake", "tea"]);
    for order in ["1", "2"] {
        shell.start(&["pay", order]).succeeds();
    }
    let mut shop =
        shell.start(&["run", "--sold-out", "cake", "--recheck-after", "20ms"]).when_ready();
    assert_eq!(shop.stdout.after("email: order "), "2 has shipped");
    shop.kill();
    assert_eq!(shell.start(&["run"]).stdout.after("order 1 has "), "shipped");
}

#[test]
fn a_row_that_is_relayed_again_is_published_once() {
    let shell = shop_with(&["tea"]);
    let database = rusqlite::Connection::open(shell.directory.path().join("teashop.db")).unwrap();
    database.execute_batch("CREATE TABLE copy AS SELECT * FROM outbox").unwrap();
    shell.start(&["pay", "1"]).succeeds();
    let mut shop = shell.start(&["run"]).when_ready();
    shop.stdout.after("order 1 has shipped");
    shop.stop();

    database.execute_batch("INSERT OR IGNORE INTO outbox SELECT * FROM copy").unwrap();
    shell.start(&["order", "cake"]).succeeds();
    shell.start(&["pay", "2"]).succeeds();
    let mut shop = shell.start(&["run"]).when_ready();
    shop.stdout.after("order 2 has shipped");
    shop.stop();
    assert_eq!(shell.start(&["status"]).succeeds(), "order 1: tea, paid\norder 2: cake, paid\n");
}
