<CallResponse xmlns="urn:jms-api:link:1">
<PeerJoined store="0123" name="a"/>
<PeerLeft store="0123"/>
<PeerLost store="0123" name="b"/>
<Missed count="5"/>
<Done id="1"/>
<Failed id="2" kind="DeadlineExceeded">why</Failed>
<Taken id="30"/>
<Taken id="31"/>
<Duplicate id="36"/>
<AskAgain id="45"/>
<Page id="46" next="7"><Browsed deliveryCount="1" state="Waiting"><Message id="ID:666f726d61742076657273696f6e2031-1" destination="queue:bodies" timestamp="1000000000000" persistent="true" priority="8"/></Browsed><Browsed deliveryCount="1" state="Ready"><Message id="ID:666f726d61742076657273696f6e2031-1" destination="queue:bodies" timestamp="1000000000000" persistent="true" priority="8"/></Browsed><Browsed deliveryCount="1" state="Held" holder="billing"><Message id="ID:666f726d61742076657273696f6e2031-1" destination="queue:bodies" timestamp="1000000000000" persistent="true" priority="8"/></Browsed></Page>
<Backlog id="47" messages="1" bytes="2" full="true"/>
<Records id="48"><Record key="kb">AP8=</Record></Records>
<Stats id="49" next="2"><Entry destination="topic:news" clientId="golden" selector="b" depth="2" backingOff="1" nextAttempt="0.5" lastError="e" delayed="3" inFlight="4" bytes="5" oldestAge="1.500000000" paused="true" outbound="true"><Subscription name="c" durable="true" shared="true"/><Consumer holder="h" selector="a" inFlight="1"/></Entry></Stats>
<Swept id="51" place="1" newest="2" messages="3" inFlight="4" stranded="5" examined="6" depth="7"/>
<Created id="55" destination="temp-queue:named"/>
</CallResponse>
