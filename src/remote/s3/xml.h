/* S3's XML, as a stream of elements with their text. */
#ifndef KVR_REMOTE_S3_XML_H
#define KVR_REMOTE_S3_XML_H

#include "kvkeep.h"

/* Called at the end of each element. `path` is such as "/Error/Code", and `text` is what followed
 * the last tag. Returning false stops the reading. */
typedef bool kvr_xml_visit(void *context, const char *path, const char *text);

/* False if the document is malformed, has a DTD or an outsize element, or `visit` stopped. */
bool kvr_xml_read(const void *document, size_t size, kvr_xml_visit *visit, void *context);

#endif
