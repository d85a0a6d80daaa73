/* What a kernel means, in words that do not depend on the code that this release makes of it: its
 * source, that of its functions, and each value that it reads from the host. */
#ifndef KP_LANG_FACTS_H
#define KP_LANG_FACTS_H

#include "base/arena.h"
#include "lang/lang.h"

/* kp_lower_kernel, which also lists the facts. They lie in `arena`. */
KpProgram *kp_lower_with_facts(KpHost *host, const KpDefinition *kernel, const KpOptions *options,
                               KpArena *arena, KpFacts *facts, KpError *error);

/* A fact of `now` that `before` contradicts, or NULL. A subject that only one of them has does not
 * count: two lowerings go the same way until one question gets two answers, so it comes of asking
 * differently, as another release may. */
const KpFact *kp_changed_fact(KpFacts before, KpFacts now, const KpFact **old);

#endif
