//! libpq's file of passwords, with lines of the form `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::path::PathBuf;

use jms_core::Result;
use jms_net::files::{NamedFile, lines};
use tokio_postgres::Config;
use tokio_postgres::config::Host;

/// The password for the first of the hosts that has one. A file that does not exist has none.
pub(super) async fn look_up(path: Option<PathBuf>, config: &Config) -> Result<Option<String>> {
    let (Some(path), config) = (path, config.clone()) else { return Ok(None) };
    jms_net::blocking(move || {
        let Ok(metadata) = path.metadata() else { return Ok(None) };
        let file = NamedFile::new("passfile", path);
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
            tracing::warn!("{file} is ignored, since others can read it; run chmod 600 on it");
            return Ok(None);
        }
        let text = if metadata.is_file() { file.read_text()? } else { String::new() };
        Ok(password_in(&text, &config))
    })
    .await
}

fn password_in(text: &str, config: &Config) -> Option<String> {
    let own_name = || std::env::var("USER").or_else(|_| std::env::var("USERNAME")).ok();
    let user = config.get_user().map(str::to_owned).or_else(own_name).unwrap_or_default();
    let (database, ports) = (config.get_dbname().unwrap_or(&user), config.get_ports());
    config.get_hosts().iter().enumerate().find_map(|(at, host)| {
        let port = ports.get(at).or(ports.first()).unwrap_or(&5432).to_string();
        let host = match host {
            Host::Tcp(name) => name.as_str(),
            #[cfg(unix)]
            Host::Unix(_) => "localhost",
        };
        lines(text).filter(|line| !line.starts_with('#')).map(fields).find_map(|fields| {
            let mut pairs = fields.iter().zip([host, &port, database, &user]);
            fields
                .get(4)
                .filter(|_| pairs.all(|(field, own)| field == "*" || field == own))
                .cloned()
        })
    })
}

/// A backslash makes the next character literal.
fn fields(line: &str) -> Vec<String> {
    let (mut all, mut field, mut letters) = (Vec::new(), String::new(), line.chars());
    while let Some(letter) = letters.next() {
        match letter {
            ':' => all.push(std::mem::take(&mut field)),
            '\\' => field.push(letters.next().unwrap_or(letter)),
            _ => field.push(letter),
        }
    }
    all.push(field);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_that_matches_gives_the_password() {
        let text =
            "# db:*:*:*:comment\r\ndb:1:*:me:port\r\n\r\ndb:5432:shop:me:a\\:b\\\\\r\n*:*:*:me:any";
        let found = |config: &str| password_in(text, &config.parse().unwrap());
        assert_eq!(found("host=db user=me dbname=shop").unwrap(), "a:b\\");
        assert_eq!(found("host=db user=me port=1").unwrap(), "port");
        assert_eq!(found("host=other user=me").unwrap(), "any");
        assert_eq!(found("host=db user=you"), None);
    }
}
