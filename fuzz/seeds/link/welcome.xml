<ConnectResponse xmlns="urn:jms-api:link:1" revision="2" connection="c" provider="p" version="1" lease="20" maxRequestSize="9" maxNodes="9"><Capability>Transactions</Capability></ConnectResponse>
