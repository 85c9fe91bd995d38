<Call xmlns="urn:jms-api:link:1">
<OpenSession id="1" session="1"/>
<Unsubscribe id="2" name="x"/>
<Attach id="24" session="1" consumer="2" destination="queue:orders" selector="n &lt; 1 AND s = 'é&quot;'" deadline="1.500000000"><Redelivery maxDeliveries="3" backoff="1.500000000" maxBackoff="3" keepOrder="true"/></Attach>
<Attach id="25" session="1" consumer="3" destination="topic:news.&gt;"><Subscription noLocal="true"/></Attach>
<Attach id="26" session="1" consumer="4" destination="topic:news.&gt;" keepExisting="true"><Subscription name="a" durable="true"/></Attach>
<Attach id="27" session="1" consumer="5" destination="topic:news.&gt;"><Subscription name="b" shared="true"/></Attach>
<Attach id="28" session="1" consumer="6" destination="topic:news.&gt;" keepExisting="true"><Subscription name="c" durable="true" shared="true"/></Attach>
<Take id="29" consumer="2" max="8" wait="true"/>
<Take id="30" consumer="2" max="8" lastAttempts="alone"/>
<Take id="31" consumer="2" max="8" lastAttempts="withheld"/>
<StopTaking id="32" consumer="2"/>
<ExtendDeadline id="33" session="1" tag="3" after="1.500000000"/>
<Send id="34" session="1" operation="1"><Message id="ID:666f726d61742076657273696f6e2031-1" destination="queue:bodies" timestamp="1000000000000" priority="8"/></Send>
<Send id="35" session="1" operation="2" stream="feed" number="9"><Message id="ID:666f726d61742076657273696f6e2031-1" destination="queue:bodies" timestamp="1000000000000" persistent="true" priority="8"/></Send>
<Send id="36" session="1" operation="3" key="order-17" window="1.500000000"><Message id="ID:666f726d61742076657273696f6e2031-1" destination="queue:bodies" timestamp="1000000000000" persistent="true" priority="8"/></Send>
<Send id="37" session="1" operation="4" stream="link" number="8" window="1.500000000"><Message id="ID:666f726d61742076657273696f6e2031-2" destination="queue:bodies" timestamp="1000000000000" persistent="true" priority="7"><NullText/></Message></Send>
<Withdraw id="39" session="1" operation="5"/>
<Settle id="40" session="1" lazy="true" outcome="acknowledge">3</Settle>
<Settle id="41" session="1" outcome="release">4</Settle>
<Settle id="42" session="1" outcome="retry">5</Settle>
<Settle id="43" session="1" outcome="retry" after="1.500000000">6</Settle>
<Settle id="44" session="1" outcome="deadLetter" reason="no stock">7</Settle>
<Browse id="45" destination="queue:orders" from="0"/>
<Browse id="46" destination="queue:orders" selector="n &lt; 1" asOperator="true" from="6"/>
<Measure id="47" consumer="2"/>
<ReadRecords id="48" prefix="k" after="ka"/>
<GetStats id="49" from="1"/>
<SetPaused id="50" destination="queue:orders" paused="true"/>
<Sweep id="51" place="1" newest="2" destination="queue:orders" action="purge" selector="n &lt; 1" limit="8" dryRun="true"/>
<Sweep id="52" destination="queue:orders" action="move" to="topic:news" limit="18446744073709551615"/>
<Sweep id="53" destination="queue:orders" action="redrive" limit="18446744073709551615"/>
<Sweep id="54" destination="queue:orders" action="delete" limit="18446744073709551615"/>
<CreateTemporary id="55" destination="temp-queue:replies"/>
<DeleteTemporary id="56" destination="temp-queue:replies"/>
<Detach id="58" consumer="2"/>
<CloseSession id="59" session="1"/>
<Close id="60"/>
</Call>
