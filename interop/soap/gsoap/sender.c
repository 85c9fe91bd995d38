// Sends numbered notifications in one sequence of gSOAP's wsrm plugin, which keeps each message
// until it sees it acknowledged. Arguments: the address, the topic, and how many.

#include "soapH.h"

#include "wsrm.nsmap"
#include "wsrmapi.h"

#define NOTIFY "http://docs.oasis-open.org/wsn/bw-2/NotificationConsumer/Notify"
#define SIMPLE "http://docs.oasis-open.org/wsn/t-1/TopicExpression/Simple"

// Messages between resends, which meanwhile overtake the ones that were lost.
enum { BURST = 20, LIFETIME_MILLISECONDS = 600000 };

// A lost exchange is expected, and any other failure ends the program.
static int got_through(struct soap *soap) {
  int error = soap->error;
  if (error && error != SOAP_EOF && error != SOAP_TCP_ERROR) {
    soap_print_fault(soap, stderr);
    exit(1);
  }
  soap->error = SOAP_OK;
  return !error;
}

// The plugin takes acknowledgements from any header that is read.
static void read_acknowledgements(struct soap *soap) {
  (void)(soap_begin_recv(soap) || soap_envelope_begin_in(soap) || soap_recv_header(soap) ||
         soap_body_begin_in(soap) || soap_body_end_in(soap) || soap_envelope_end_in(soap) ||
         soap_end_recv(soap));
  soap_closesock(soap);
}

static void notify(struct soap *soap, soap_wsrm_sequence_handle sequence, char *topic, int number) {
  char text[32];
  snprintf(text, sizeof text, "item-%d", number);
  struct n__NotificationMessage message = {{topic, SIMPLE}, {text}};
  soap->header = NULL;
  if (!soap_wsrm_request_acks(soap, sequence, soap_wsa_rand_uuid(soap), NOTIFY) &&
      !soap_send_n__Notify(soap, soap_wsrm_to(sequence), NOTIFY, &message)) {
    read_acknowledgements(soap);
  }
  got_through(soap);
}

static int is_settled(soap_wsrm_sequence_handle sequence) {
  for (ULONG64 index = 0; index < soap_wsrm_num(sequence); index++) {
    if (sequence->messages[index]) {
      return 0;
    }
  }
  return 1;
}

// The plugin ignores the replies to what it resends, so the acknowledgement is asked for apart.
static void settle(struct soap *soap, soap_wsrm_sequence_handle sequence) {
  const char *action = SOAP_NAMESPACE_OF_wsrm "/AckRequested", *to = soap_wsrm_to(sequence);
  while (!is_settled(sequence)) {
    for (ULONG64 number = 1; number <= soap_wsrm_num(sequence); number++) {
      soap_wsrm_resend(soap, sequence, number, number);
      // A resend that fails leaves HTTP switched off.
      soap_clr_omode(soap, SOAP_ENC_PLAIN);
      got_through(soap);
    }
    struct wsrm__AckRequestedType inquiry = {.Identifier = (char *)sequence->id};
    soap->header = NULL;
    if (!soap_wsa_request(soap, soap_wsa_rand_uuid(soap), to, action)) {
      soap->header->__sizeAckRequested = 1;
      soap->header->wsrm__AckRequested = &inquiry;
      if (!soap_send___wsrm__AckRequested(soap, to, action)) {
        read_acknowledgements(soap);
      }
    }
    soap->header = NULL;
    got_through(soap);
  }
}

int main(int count, char **arguments) {
  if (count != 4) {
    return 2;
  }
  struct soap *soap = soap_new();
  soap->socket_flags = MSG_NOSIGNAL;
  soap_register_plugin(soap, soap_wsa);
  soap_register_plugin(soap, soap_wsrm);

  soap_wsrm_sequence_handle sequence;
  do {
    soap_wsrm_create(soap, arguments[1], NULL, LIFETIME_MILLISECONDS, soap_wsa_rand_uuid(soap),
                     &sequence);
  } while (!got_through(soap));

  for (int number = 0; number < atoi(arguments[3]); number++) {
    notify(soap, sequence, arguments[2], number);
    if (number % BURST == BURST - 1) {
      settle(soap, sequence);
    }
  }
  settle(soap, sequence);

  if (soap_wsrm_close(soap, sequence, soap_wsa_rand_uuid(soap)) ||
      soap_wsrm_terminate(soap, sequence, soap_wsa_rand_uuid(soap))) {
    soap_print_fault(soap, stderr);
    return 1;
  }
  return 0;
}
