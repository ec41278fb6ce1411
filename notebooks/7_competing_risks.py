# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Competing risks
#
# 1,384 Mayo Clinic patients had a monoclonal gammopathy, which sometimes progresses to a plasma
# cell malignancy (Kyle and others, 2002). They were old, and most died of something else first.

# %%
import bayesstack as bs

X, y = bs.datasets.load_mgus2()
y["ended_by"].value_counts(dropna=False)

# %% [markdown]
# ## Death is not censoring
#
# Censoring the deaths asks about a world in which nobody dies. By 30 years it triples the
# risk of progression.

# %%
as_censored = bs.KaplanMeier().fit(X, y[["time", "event"]])
incidence = bs.KaplanMeier().fit(X, y).predict_cumulative_incidence(None, [360], "progression")
1 - as_censored.predict_survival_function(None, [360]).iloc[0, 0], incidence.iloc[0, 0]

# %%
bs.plots.cumulative_incidence(y, X["sex"])

# %% [markdown]
# ## What predicts progression?
#
# The size of the serum spike does. Death has other predictors: to ask about it, swap the roles.

# %%
progression = bs.vim(X, y, times=[60, 120])
progression

# %%
status = y["ended_by"].fillna("alive")
dying = bs.surv(y["time"], status, event_value="death", competing="progression", censored="alive")
bs.vim(X, dying, times=[120]).plot()

# %% [markdown]
# ## Each patient's incidence
#
# The young live long enough to progress, so with the same spike their risk ends up higher.

# %%
model = bs.GlobalStacking().fit(X, y)
patients = X.iloc[[0] * 4].assign(age=[50, 50, 80, 80], mspike=[0.5, 2.0] * 2)
patients.index = [f"age {row.age}, spike {row.mspike}" for row in patients.itertuples()]
curves = model.predict_cumulative_incidence(patients, range(301), cause="progression")
figure = bs.plots.curves(curves, ylabel="Incidence of progression")
limits = figure.axes[0].set(xlabel="Months", ylim=(0, 0.4))

# %% [markdown]
# ## Which model predicts it best?
#
# With 115 progressions, the paired standard errors matter more than the order.

# %%
models = {"stacking": bs.GlobalStacking(), "Cox": bs.CoxNet(), "DeepHit": bs.DeepHit()}
bs.compare_models(models, X, y, scores=["auc", "brier"], times=[120], folds=3)
