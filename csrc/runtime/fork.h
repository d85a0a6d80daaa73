/* LLVM and the dynamic loader take locks of their own, which a child of fork would inherit held,
 * with no thread to release them. So fork waits until no thread is between these two calls. Any
 * number may be; the calls do not nest, and nothing between them may wait for the host. */
#ifndef KP_RUNTIME_FORK_H
#define KP_RUNTIME_FORK_H

void kp_delay_fork(void);
void kp_allow_fork(void);

/* exit() destroys the static objects of LLVM and NVRTC, even under a thread that is using them. So
 * this waits as fork does, and any thread that comes later never returns from kp_delay_fork. */
void kp_end_compiling(void);

#endif
