<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope" xmlns:r="http://docs.oasis-open.org/ws-rx/wsrm/200702" xmlns:g="http://docs.oasis-open.org/wsrm/2004/06/ws-reliability-1.1.xsd"><s:Header>
<r:SequenceAcknowledgement><r:Identifier>s</r:Identifier><r:AcknowledgementRange Lower="1" Upper="1"/></r:SequenceAcknowledgement>
<g:Response><g:SequenceReplies groupId="s"><g:ReplyRange from="0" to="1" fault="g:GroupAborted"/></g:SequenceReplies></g:Response>
</s:Header><s:Body><s:Fault><s:Code><s:Value>s:Sender</s:Value><s:Subcode><s:Value>r:UnknownSequence</s:Value></s:Subcode></s:Code><s:Reason><s:Text>why</s:Text></s:Reason><s:Detail><r:Identifier>s</r:Identifier></s:Detail></s:Fault></s:Body></s:Envelope>
