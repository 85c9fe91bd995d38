// Goes before gSOAP's plugin, whose header declares this server operation wrongly for 2005.

#include "soapH.h"

#define __wsrm__TerminateSequence misdeclared_TerminateSequence
#include "wsrmapi.h"
#undef __wsrm__TerminateSequence
