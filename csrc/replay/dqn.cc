#include "replay/dqn.h"

#include <vector>

#include "network/thread_pool.h"
#include "replay/idle_inputs.h"

namespace ecppo::replay {
namespace {

class Dqn {
 public:
  explicit Dqn(const DqnProblem& problem)
      : p_(problem),
        count_(p_.members.parameters.members),
        actions_(p_.members.parameters.outputs()),
        inputs_(3, Minibatch(p_.rows, p_.observations.features)),
        members_(count_),
        idle_(p_.observations.features, {p_.double_backup.polyak, p_.plain_backup.polyak}) {
    for (Member& member : members_) {
      member.gradient.Allocate(p_.members.parameters.layers);
      member.next_values.resize(int64_t{actions_} * p_.rows);
      member.greedy.resize(p_.rows);
      member.targets.resize(p_.rows);
    }
  }

  void Run(float* losses) {
    ThreadPool pool(count_ - 1);
    for (step_ = 0; step_ < p_.steps; ++step_) {
      const int32_t* rows[] = {p_.drawn_rows, p_.double_backup.next_rows,
                               p_.plain_backup.next_rows};
      pool.Run(3, [&](int n) { inputs_[n].Draw(p_.observations, rows[n] + First()); });
      idle_.Need(inputs_);
      pool.Run(count_, [&](int member) { CatchUp(member), ValueNextStates(member); });
      FindCeilings();
      const AdamStep adam = p_.members.adam.Next(0);
      pool.Run(count_, [&](int member) { Learn(member, adam); });
      idle_.Skip(adam);
    }
    idle_.NeedAll();
    pool.Run(count_, [&](int member) { CatchUp(member); });
    for (int m = 0; m < count_; ++m) losses[m] = members_[m].loss / p_.steps;
  }

 private:
  struct Member {
    ZeroLayers gradient;
    std::vector<float> next_values;  // [actions, rows]
    std::vector<int32_t> greedy;
    std::vector<float> targets;
    float loss = 0;
  };

  int64_t First() const { return int64_t{step_} * p_.rows; }
  bool IsDouble(int member) const { return member < p_.double_members; }
  const Backup& BackupOf(int member) const {
    return IsDouble(member) ? p_.double_backup : p_.plain_backup;
  }

  void CatchUp(int member) const { idle_.CatchUp(p_.members, member, !IsDouble(member)); }

  void ValueNextStates(int member) {
    Member& own = members_[member];
    std::fill(own.next_values.begin(), own.next_values.end(), 0.0f);
    for (const Mlp* part : {&p_.members.target, &p_.priors}) {
      Evaluate(*part, member, inputs_[IsDouble(member) ? 1 : 2], [&](Block block, const float* q) {
        for (int64_t a = 0; a < actions_; ++a) {
          float* sums = &own.next_values[a * p_.rows + block.first];
          for (int i = 0; i < block.count; ++i) sums[i] += q[a * kOutputStride + i];
        }
      });
    }
    const int32_t* next_rows = BackupOf(member).next_rows + First();
    for (int i = 0; i < p_.rows; ++i) {
      const bool* mask = p_.masks ? p_.masks + int64_t{next_rows[i]} * actions_ : nullptr;
      int32_t best = 0;
      float highest = -std::numeric_limits<float>::infinity();
      for (int32_t a = 0; a < actions_; ++a) {
        const float value = own.next_values[int64_t{a} * p_.rows + i];
        const bool wins = value > highest && (!mask || mask[a]);
        best = wins ? a : best, highest = wins ? value : highest;
      }
      own.greedy[i] = best;
    }
  }

  float Target(int member, int row) const {
    const int chooser = IsDouble(member) ? (member + 1) % p_.double_members : member;
    const int64_t action = members_[chooser].greedy[row];
    const Backup& backup = BackupOf(member);
    return backup.returns[First() + row] +
           backup.discounts[First() + row] * members_[member].next_values[action * p_.rows + row];
  }

  void FindCeilings() {
    ceilings_.assign(p_.rows, 0.0f);
    for (int m = 0; m < p_.double_members; ++m) {
      for (int i = 0; i < p_.rows; ++i) ceilings_[i] += Target(m, i);
    }
    for (float& ceiling : ceilings_) {
      ceiling = ceiling / p_.double_members * p_.unit_ratio + p_.margin;
    }
  }

  void Learn(int member, AdamStep adam) {
    Member& own = members_[member];
    const int32_t* actions = p_.actions + First();
    Evaluate(p_.priors, member, inputs_[0], [&](Block block, const float* priors) {
      for (int i = 0, row = block.first; i < block.count; ++i, ++row) {
        const float target = Target(member, row);
        own.targets[row] = (IsDouble(member) ? target : std::min(target, ceilings_[row])) -
                           priors[int64_t{actions[row]} * kOutputStride + i];
      }
    });
    const float* weights = p_.weights + First();
    own.loss += Regress(p_.members.parameters, member, inputs_[0], p_.rows, actions,
                        own.targets.data(), weights, own.gradient.layers());
    p_.members.Descend(member, own.gradient.layers(), adam, BackupOf(member).polyak,
                       &idle_.trained());
  }

  const DqnProblem& p_;
  const int count_, actions_;
  std::vector<Minibatch> inputs_;  // The drawn states, and each backup's next ones.
  std::vector<Member> members_;
  IdleInputs idle_;
  std::vector<float> ceilings_;
  int step_ = 0;
};

}  // namespace

void RunDqn(const DqnProblem& problem, float* losses) { Dqn(problem).Run(losses); }

}  // namespace ecppo::replay
