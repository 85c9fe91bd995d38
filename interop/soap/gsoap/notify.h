// For soapcpp2: Notify, with just the parts that the sender uses. The build puts the import of
// wsrm.h or wsrm5.h before this.

//gsoap n schema namespace: http://docs.oasis-open.org/wsn/b-2
//gsoap n schema elementForm: qualified
//gsoap e schema namespace: urn:example:stream

struct n__Topic {
  char *__item;
  @char *Dialect;
};

struct n__Message {
  char *e__Item;
};

struct n__NotificationMessage {
  struct n__Topic Topic;
  struct n__Message Message;
};

//gsoap n service method-header-part: Notify wsa5__MessageID
//gsoap n service method-header-part: Notify wsa5__To
//gsoap n service method-header-part: Notify wsa5__Action
//gsoap n service method-header-part: Notify wsrm__Sequence
//gsoap n service method-header-part: Notify wsrm__AckRequested
int n__Notify(struct n__NotificationMessage *NotificationMessage, void);
