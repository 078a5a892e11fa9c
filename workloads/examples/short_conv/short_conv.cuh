// Each channel mixes its last four tokens, and goes through SiLU.
template <class Task>
__device__ void short_conv(Task& task) {
  constexpr int kTaps = 4;
  for (int channel = task.begin() + task.thread(); channel < task.end(); channel += task.threads()) {
    float sum = 0;
    for (int tap = 0; tap < kTaps; ++tap) {
      const int position = task.position() - (kTaps - 1) + tap;
      if (position >= 0) sum += task.read(0, channel, position) * task.read(1, kTaps * channel + tap);
    }
    task.write(channel, sum / (1 + expf(-sum)));
  }
}
