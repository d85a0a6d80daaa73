/* LLVM and the dynamic loader take locks of their own, which a child of fork would inherit held,
 * with no thread to release them. So fork waits until no thread is between these two calls. Any
 * number may be; the calls do not nest, and nothing between them may wait for the host. */
#ifndef KP_RUNTIME_FORK_H
#define KP_RUNTIME_FORK_H

void kp_delay_fork(void);
void kp_allow_fork(void);

#endif
